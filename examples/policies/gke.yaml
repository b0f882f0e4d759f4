# The conditions of the node-problem-detector that GKE runs on each host. No Prometheus is needed.
# GKE's own auto-repair recreates a node that is NotReady for about ten minutes.

alerts:
  # A condition is a witness only while its heartbeat is younger than this. NPD renews it every five minutes.
  freshFor: 6m

faults:
  ReadonlyFilesystemProblem:
    conditions: [{type: ReadOnlyRootFileSystem}, {type: ReadonlyFilesystem}]
  KernelDeadlock:
    rebootAfter: 5m
    conditions: [{type: KernelDeadlock}]
  GpuNeedsReboot:
    rebootAfter: 3m
    conditions: [{type: XidCriticalError}]
  # These end by themselves once the restarts stop, so they are only shown.
  FrequentRestarts:
    conditions: [{type: FrequentKubeletRestart}, {type: FrequentContainerdRestart}]
