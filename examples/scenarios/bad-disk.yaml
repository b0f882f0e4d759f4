# A reboot cannot cure web-1, so its pool stops. The other pool does not.
version: 1
pools:
  web: {nodes: 6}
  batch: {nodes: 10}
faults:
  - {at: 0s, nodes: [web-1], fault: ReadonlyFilesystemProblem, curedBy: nothing}
  - {at: 30m, nodes: [web-2, batch-1], fault: ReadonlyFilesystemProblem, curedBy: reboot}
