# A restart heals one kubelet. Two more need a reboot, and take turns.
version: 1
duration: 1h
pools:
  web: {nodes: 6}
faults:
  - {at: 0s, nodes: [web-1], fault: KubeletProblem, curedBy: restart}
  - {at: 10m, nodes: [web-2, web-3], fault: KubeletProblem, curedBy: reboot}
