# For steps-policy.yaml. One machine needs a power cycle, and another has to be replaced.
version: 1
approveAfter: 10m
pools:
  web: {nodes: 4}
faults:
  - {at: 0s, nodes: [web-1], fault: ReadonlyFilesystemProblem, curedBy: powerCycle}
  - {at: 1h, nodes: [web-2], fault: ReadonlyFilesystemProblem, curedBy: replace}
