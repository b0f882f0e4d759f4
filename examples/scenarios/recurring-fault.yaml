# Each reboot works, and the fault comes back.
version: 1
duration: 12h
pools:
  web: {nodes: 6}
faults:
  - {at: 0s, nodes: [web-1], fault: SystemdOfflineProblem, curedBy: reboot}
  - {at: 1h, nodes: [web-1], fault: SystemdOfflineProblem, curedBy: reboot}
  - {at: 5h, nodes: [web-1], fault: SystemdOfflineProblem, curedBy: reboot}
  - {at: 8h, nodes: [web-1], fault: SystemdOfflineProblem, curedBy: reboot}
