# The conditions of the node-problem-detector that AKS runs on each host. No Prometheus is needed.
# Do not install a second one: its port is taken.

# KubeletProblem, ContainerRuntimeProblem and ReadonlyFilesystem are built-in faults' names already.
nodeConditions: {enabled: true}

alerts:
  # A condition is a witness only while its heartbeat is younger than this. NPD renews it every five minutes.
  freshFor: 6m

faults:
  KernelDeadlock: {rebootAfter: 5m}
  GPUMissing: {rebootAfter: 10m}
  # A reboot may not cure these, so they are only shown.
  FilesystemCorruptionProblem: {}
  XIDErrors: {}
