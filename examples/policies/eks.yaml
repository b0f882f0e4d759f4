# The conditions of EKS's node monitoring agent, which are False on a faulty node. No Prometheus is needed.
# Switch EKS's own node auto repair off, or both will act on the same node.

alerts:
  # A condition is a witness only while its heartbeat is younger than this.
  freshFor: 6m

faults:
  CRIProblem:
    conditions: [{type: ContainerRuntimeReady, status: "False"}]
  KernelProblem:
    rebootAfter: 10m
    conditions: [{type: KernelReady, status: "False"}]
  NetworkingProblem:
    rebootAfter: 10m
    conditions: [{type: NetworkingReady, status: "False"}]
  # This also reports a full disk, so it is only shown.
  StorageProblem:
    conditions: [{type: StorageReady, status: "False"}]
  GpuNeedsReboot:
    rebootAfter: 3m
    conditions:
      - type: AcceleratedHardwareReady
        status: "False"
        reason: NvidiaXID(46|48|62|64|74|79|95|109|110|119|120|136|140|143|151|155|156|158)Error
