reboot:
  enabled: true
  whenRequired: {enabled: true}
faults:
  ReadonlyFilesystemProblem: {cordonAfter: 0s}
hooks:
  beforeReturn:
    - {name: burn-in, job: {namespace: checks, cronJob: gpu-burn-in, onNode: true}, timeout: 30m}
