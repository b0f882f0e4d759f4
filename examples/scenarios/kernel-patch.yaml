# For gpu-policy.yaml. A pool is rebooted on request, a real fault goes first, and a later patch asks for one more reboot.
version: 1
duration: 2h
pools:
  gpu: {nodes: 3}
  web: {nodes: 1}
hooks:
  burn-in: {takes: 10m}
requests:
  - {at: 0s, action: reboot, nodes: [gpu]}
faults:
  - {at: 5m, nodes: [gpu-3], fault: ReadonlyFilesystemProblem, curedBy: reboot}
rebootRequired:
  - {at: 1h, nodes: [web-1]}
