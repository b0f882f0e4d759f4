# Which metric gives which alert.
rule_files: [../node-faults.yaml]
evaluation_interval: 10s

tests:
  - name: each type gives its own fault, and nothing else gives any
    interval: 10s
    input_series:
      - {values: "1", series: 'problem_gauge{node="cniproblem", type="CNIProblem", reason="CNIIsDown"}'}
      - {values: "1", series: 'problem_gauge{node="kubeletunhealthy", type="KubeletUnhealthy", reason="KubeletUnhealthy"}'}
      - {values: "1", series: 'problem_gauge{node="kubeletproblem", type="KUBELETProblem", reason="Down"}'}
      - {values: "1", series: 'problem_gauge{node="containerruntimeunhealthy", type="ContainerRuntimeUnhealthy", reason="ContainerdUnhealthy"}'}
      - {values: "1", series: 'problem_gauge{node="criproblem", type="CRIProblem", reason="Down"}'}
      - {values: "1", series: 'problem_gauge{node="kubeproxyunhealthy", type="KubeProxyUnhealthy", reason="KubeProxyUnhealthy"}'}
      - {values: "1", series: 'problem_gauge{node="kubeproxyproblem", type="KUBEPROXYProblem", reason="Down"}'}
      - {values: "1", series: 'problem_gauge{node="podidentityagentproblem", type="PodIdentityAgentProblem", reason="Down"}'}
      - {values: "1", series: 'problem_gauge{node="readonlyfilesystem", type="ReadonlyFilesystem", reason="FilesystemIsReadOnly"}'}
      - {values: "1", series: 'problem_gauge{node="diskreadonly", type="DiskReadonly", reason="Down"}'}
      - {values: "1", series: 'problem_gauge{node="readonlyfilesystemproblem", type="ReadonlyFilesystemProblem", reason="Down"}'}
      - {values: "1", series: 'problem_gauge{node="systemdofflineproblem", type="SystemdOfflineProblem", reason="Down"}'}
      - {values: "0", series: 'problem_gauge{node="kubeletunhealthy", type="KubeletUnhealthy", reason="KubeletIsHealthy"}'}
      - {values: "0", series: 'problem_gauge{node="healthy", type="KubeletUnhealthy", reason="KubeletUnhealthy"}'}
      - {values: "1", series: 'problem_gauge{node="other-type", type="FrequentKubeletRestart"}'}
      - {values: "1", series: 'problem_gauge{node="other-type", type="KernelDeadlock", reason="DockerHung"}'}
      - {values: "1", series: 'problem_gauge{instance="no-node-label", type="KubeletUnhealthy"}'}
    promql_expr_test:
      - expr: count(ALERTS)
        eval_time: 0s
        exp_samples: [{value: 12}]
    alert_rule_test:
      - alertname: CNIProblem
        eval_time: 0s
        exp_alerts:
          - exp_labels: {nodemend: fault, fault: CNIProblem, node: cniproblem}
            exp_annotations: {summary: The network component of cniproblem is unwell}
      - alertname: KubeletProblem
        eval_time: 0s
        exp_alerts:
          - exp_labels: {nodemend: fault, fault: KubeletProblem, node: kubeletunhealthy}
            exp_annotations: {summary: The kubelet of kubeletunhealthy is unwell}
          - exp_labels: {nodemend: fault, fault: KubeletProblem, node: kubeletproblem}
            exp_annotations: {summary: The kubelet of kubeletproblem is unwell}
      - alertname: CRIProblem
        eval_time: 0s
        exp_alerts:
          - exp_labels: {nodemend: fault, fault: CRIProblem, node: containerruntimeunhealthy}
            exp_annotations: {summary: The container runtime of containerruntimeunhealthy is unwell}
          - exp_labels: {nodemend: fault, fault: CRIProblem, node: criproblem}
            exp_annotations: {summary: The container runtime of criproblem is unwell}
      - alertname: KubeProxyProblem
        eval_time: 0s
        exp_alerts:
          - exp_labels: {nodemend: fault, fault: KubeProxyProblem, node: kubeproxyunhealthy}
            exp_annotations: {summary: kube-proxy on kubeproxyunhealthy is unwell}
          - exp_labels: {nodemend: fault, fault: KubeProxyProblem, node: kubeproxyproblem}
            exp_annotations: {summary: kube-proxy on kubeproxyproblem is unwell}
      - alertname: PodIdentityAgentProblem
        eval_time: 0s
        exp_alerts:
          - exp_labels: {nodemend: fault, fault: PodIdentityAgentProblem, node: podidentityagentproblem}
            exp_annotations: {summary: The pod identity agent of podidentityagentproblem is unwell}
      - alertname: ReadonlyFilesystemProblem
        eval_time: 0s
        exp_alerts:
          - exp_labels: {nodemend: fault, fault: ReadonlyFilesystemProblem, node: readonlyfilesystem}
            exp_annotations: {summary: A file system of readonlyfilesystem is read-only}
          - exp_labels: {nodemend: fault, fault: ReadonlyFilesystemProblem, node: diskreadonly}
            exp_annotations: {summary: A file system of diskreadonly is read-only}
          - exp_labels: {nodemend: fault, fault: ReadonlyFilesystemProblem, node: readonlyfilesystemproblem}
            exp_annotations: {summary: A file system of readonlyfilesystemproblem is read-only}
      - alertname: SystemdOfflineProblem
        eval_time: 0s
        exp_alerts:
          - exp_labels: {nodemend: fault, fault: SystemdOfflineProblem, node: systemdofflineproblem}
            exp_annotations: {summary: systemd on systemdofflineproblem does not answer}

  - name: PLEG is a fault once it has not run for three minutes
    interval: 10s
    input_series:
      - {values: 10x20, series: 'kubelet_pleg_last_seen_seconds{node="a", instance="a:10250"}'}
    alert_rule_test:
      - {alertname: KubeletNotReadyPLEG, eval_time: 190s, exp_alerts: []}
      - alertname: KubeletNotReadyPLEG
        eval_time: 200s
        exp_alerts:
          - exp_labels: {nodemend: fault, fault: KubeletNotReadyPLEG, node: a}
            exp_annotations: {summary: The PLEG of the kubelet on a has stalled}

  - name: a node is unreachable while Ready is unknown, and not when it is false
    interval: 10s
    input_series:
      - {values: 1 1 0, series: 'kube_node_status_condition{node="a", condition="Ready", status="unknown"}'}
      - {values: 1 1 1, series: 'kube_node_status_condition{node="b", condition="Ready", status="false"}'}
      - {values: 1 1 1, series: 'kube_node_status_condition{node="b", condition="DiskPressure", status="unknown"}'}
    alert_rule_test:
      - alertname: NodeUnreachable
        eval_time: 10s
        exp_alerts:
          - exp_labels: {nodemend: fault, fault: NodeUnreachable, node: a}
            exp_annotations: {summary: The control plane hears nothing from a}
      - {alertname: NodeUnreachable, eval_time: 20s, exp_alerts: []}
