# Values for the node-problem-detector chart of deliveryhero/helm-charts. They add the kubelet and
# containerd checks, and leave repairs to nodemend.

# The kubelet answers its health check on the node's loopback only.
hostNetwork: true

# It must outlast a drain in `taint` mode, to report the recovery.
tolerations:
  - operator: Exists

settings:
  prometheus_address: 0.0.0.0
  # A Node condition is a witness only while its heartbeat is younger than alerts.freshFor (90s).
  heartBeatPeriod: 30s
  custom_plugin_monitors: [/custom-config/nodemend.json]
  custom_monitor_definitions:
    # A check must give up before its rule's timeout, because a rule that times out reports no fault.
    # The runtime gets 2s by default, which is too little on a node that has just booted. That flag needs NPD 0.8.13.
    nodemend.json: |
      {
        "plugin": "custom",
        "source": "health-checker",
        "metricsReporting": true,
        "pluginConfig": {"invoke_interval": "10s", "timeout": "30s", "max_output_length": 80, "concurrency": 2},
        "conditions": [
          {"type": "KubeletUnhealthy", "reason": "KubeletIsHealthy", "message": "The kubelet answers"},
          {"type": "ContainerRuntimeUnhealthy", "reason": "ContainerRuntimeIsHealthy", "message": "The runtime answers"}
        ],
        "rules": [
          {
            "type": "permanent", "condition": "KubeletUnhealthy", "reason": "KubeletUnhealthy", "timeout": "30s",
            "path": "/home/kubernetes/bin/health-checker",
            "args": ["--component=kubelet", "--enable-repair=false", "--health-check-timeout=10s"]
          },
          {
            "type": "permanent", "condition": "ContainerRuntimeUnhealthy", "reason": "ContainerdUnhealthy", "timeout": "30s",
            "path": "/home/kubernetes/bin/health-checker",
            "args": [
              "--component=cri", "--enable-repair=false", "--health-check-timeout=10s", "--cri-timeout=10s",
              "--crictl-path=/host/crictl", "--cri-socket-path=unix:///host/containerd/containerd.sock"
            ]
          }
        ]
      }

# NPD's image has no crictl, and a check that cannot run it reports a fault. With these types, a wrong
# path keeps the pod from starting instead. The socket's directory is mounted because a restart replaces the socket.
extraVolumes:
  - {name: crictl, hostPath: {path: /usr/bin/crictl, type: File}}
  - {name: containerd, hostPath: {path: /run/containerd, type: Directory}}
extraVolumeMounts:
  - {name: crictl, mountPath: /host/crictl, readOnly: true}
  - {name: containerd, mountPath: /host/containerd, readOnly: true}
