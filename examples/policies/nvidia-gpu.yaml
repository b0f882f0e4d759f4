# The faults of rules/gpu-faults.yaml, which the chart installs with `monitoring.gpuRules: true`.

faults:
  # The exporter needs the driver, which may take minutes to load after a boot.
  GpuNeedsReboot: {rebootAfter: 1m, quietFor: 10m}
  # nodemend cannot reset one GPU, so it reboots the node.
  GpuNeedsReset: {rebootAfter: 5m, quietFor: 10m}
  # These need a person, so they are only shown.
  GpuNeedsReplacing: {}
  GpuNeedsInspection: {}

pools:
  "gpu-*":
    startupGrace: 10m
    verify: {timeout: 30m}
