# Shared storage fails for 20 minutes, and a whole pool looks broken. Rebooting would only make it worse.
version: 1
duration: 1h
pools:
  web: {nodes: 6}
  db: {nodes: 4}
faults:
  - {at: 0s, nodes: [db], fault: ReadonlyFilesystemProblem, curedBy: nothing, lasts: 20m}
