# The node alerts of kubernetes-mixin and node-exporter, as kube-prometheus-stack installs them.
# Route them to nodemend first. Reboots are off: backtest a copy that has `reboot: {enabled: true}` before you switch them on.
# A threshold counts from when the alert fires, so the alert's own `for` comes on top of it.

# To have a recovery checked in Prometheus, and not only waited for:
# alerts:
#   prometheus: {url: http://prometheus-operated.monitoring:9090}

faults:
  # Each quietFor is five minutes longer than the alert's `for`.
  KubeNodeNotReady: {rebootAfter: 5m, quietFor: 20m}
  # This one needs a reboot method other than the agent.
  KubeNodeUnreachable: {rebootAfter: 5m, quietFor: 20m, unreachable: true}
  KubeletPlegDurationHigh: {rebootAfter: 15m, quietFor: 10m}
  NodeFileDescriptorLimit: {rebootAfter: 30m, quietFor: 20m}

  # A reboot cures neither of these, so they are only shown.
  NodeFilesystemAlmostOutOfSpace: {}
  NodeRAIDDiskFailure: {}
