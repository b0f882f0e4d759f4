# Turns metrics of node-problem-detector (NPD), the kubelet and kube-state-metrics into nodemend's faults.
# All need a `node` label and a scrape interval of at most 30s. docs/faults.md#rules has the reasoning.
#
# No alert has a `for`, because the controller does the timing. Each reads the last verdict recorded
# in 75s: that outlasts one missed scrape, yet a healthy verdict takes effect at once.
groups:
  - name: nodemend-node-faults
    rules:
      # A replaced NPD pod's series outlive it for a while, so only the newest scrape of a node counts.
      # A series that ends with no staleness marker is dropped after 45s, not Prometheus' 5m.
      - record: nodemend:npd_problem:newest
        expr: |
          max by (node, type) (
            problem_gauge{node!=""}
            and
            (
              (timestamp(problem_gauge) > time() - 45)
              == on (node, type) group_left ()
              max by (node, type) (timestamp(problem_gauge))
            )
          )

      # The age is taken at the scrape, not at time(), so a dead kubelet's last sample never grows old.
      # Zero means that PLEG has not run yet. A value that is old but still moving is a slow node clock.
      - record: nodemend:pleg_stalled:newest
        expr: |
          max by (node) (
            (timestamp(kubelet_pleg_last_seen_seconds{node!=""}) - kubelet_pleg_last_seen_seconds > bool 180)
            * (kubelet_pleg_last_seen_seconds > bool 0)
            * (changes(kubelet_pleg_last_seen_seconds[2m]) == bool 0)
            and
            (
              (timestamp(kubelet_pleg_last_seen_seconds) > time() - 45)
              == on (node) group_left ()
              max by (node) (timestamp(kubelet_pleg_last_seen_seconds))
            )
          )

      - alert: CNIProblem
        expr: |
          max by (node) (last_over_time(
            nodemend:npd_problem:newest{type=~"(?i:CNIProblem)"}[75s]
          )) == 1
        labels: {nodemend: fault, fault: CNIProblem}
        annotations:
          summary: The network component of {{ $labels.node }} is unwell

      - alert: KubeletProblem
        expr: |
          max by (node) (last_over_time(
            nodemend:npd_problem:newest{type=~"(?i:KubeletProblem|KubeletUnhealthy)"}[75s]
          )) == 1
        labels: {nodemend: fault, fault: KubeletProblem}
        annotations:
          summary: The kubelet of {{ $labels.node }} is unwell

      - alert: CRIProblem
        expr: |
          max by (node) (last_over_time(
            nodemend:npd_problem:newest{type=~"(?i:CRIProblem|ContainerRuntimeUnhealthy|ContainerRuntimeProblem)"}[75s]
          )) == 1
        labels: {nodemend: fault, fault: CRIProblem}
        annotations:
          summary: The container runtime of {{ $labels.node }} is unwell

      - alert: KubeProxyProblem
        expr: |
          max by (node) (last_over_time(
            nodemend:npd_problem:newest{type=~"(?i:KubeProxyProblem|KubeProxyUnhealthy)"}[75s]
          )) == 1
        labels: {nodemend: fault, fault: KubeProxyProblem}
        annotations:
          summary: kube-proxy on {{ $labels.node }} is unwell

      - alert: PodIdentityAgentProblem
        expr: |
          max by (node) (last_over_time(
            nodemend:npd_problem:newest{type=~"(?i:PodIdentityAgentProblem)"}[75s]
          )) == 1
        labels: {nodemend: fault, fault: PodIdentityAgentProblem}
        annotations:
          summary: The pod identity agent of {{ $labels.node }} is unwell

      - alert: ReadonlyFilesystemProblem
        expr: |
          max by (node) (last_over_time(
            nodemend:npd_problem:newest{type=~"(?i:ReadonlyFilesystemProblem|ReadonlyFilesystem|DiskReadonly)"}[75s]
          )) == 1
        labels: {nodemend: fault, fault: ReadonlyFilesystemProblem}
        annotations:
          summary: A file system of {{ $labels.node }} is read-only

      - alert: SystemdOfflineProblem
        expr: |
          max by (node) (last_over_time(
            nodemend:npd_problem:newest{type=~"(?i:SystemdOfflineProblem)"}[75s]
          )) == 1
        labels: {nodemend: fault, fault: SystemdOfflineProblem}
        annotations:
          summary: systemd on {{ $labels.node }} does not answer

      - alert: KubeletNotReadyPLEG
        expr: |
          max by (node) (last_over_time(nodemend:pleg_stalled:newest[75s])) == 1
        labels: {nodemend: fault, fault: KubeletNotReadyPLEG}
        annotations:
          summary: The PLEG of the kubelet on {{ $labels.node }} has stalled

      # The controller believes this one only while the Node itself says the same.
      - alert: NodeUnreachable
        expr: |
          max by (node) (last_over_time(
            kube_node_status_condition{node!="", condition="Ready", status="unknown"}[75s]
          )) == 1
        labels: {nodemend: fault, fault: NodeUnreachable}
        annotations:
          summary: The control plane hears nothing from {{ $labels.node }}
