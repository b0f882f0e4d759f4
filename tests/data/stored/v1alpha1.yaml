# Objects as the first v1alpha1 release stores them, with every field set. Never edit these: add another file.
apiVersion: nodemend.io/v1alpha1
kind: NodeHealth
metadata: {name: worker-1}
spec:
  nodeUid: df6ee903
  pool: GPU_Pool
  faults:
    - name: KubeletProblem
      since: &t "2026-12-25T09:13:55.516Z"
      openedAt: *t
      reason: RepairFailed
      message: a person has to look
      restartOrderedAt: *t
      restartSkipped: true
      rebootRehearsed: true
      interrupted: true
      silenced: true
  alerts:
    - {key: 2d286cfea29cfc35, fault: KubeletProblem, summary: down, startsAt: *t, endsAt: *t, since: *t, seenAt: *t}
  ask: {nonce: 4, at: *t, since: *t}
  repair:
    id: worker-1-26b4889e46
    pool: GPU_Pool
    fault: KubeletProblem
    bootId: 96cf1c68
    markVersion: 491
    markedAt: *t
    drainMode: taint
    drainDeadline: *t
    drained: true
    heldSince: *t
    clearSince: *t
    orderedAt: *t
    counted: true
    unblocked: true
    released: true
    status: {phase: Failed, faultSince: *t, startedAt: *t}
  sequence: 1
  rebootOrder: {repair: worker-1-26b4889e46, fault: KubeletProblem, nodeUid: df6ee903, bootId: 96cf1c68, expiresAt: *t}
  cooldownFrom: *t
  disruptions: [*t]
  bootedAt: *t
  recordedRestart: 1798190035516
  pause: {by: ana, reason: looking, since: *t, until: *t}
  approvedAt: *t
  retry: true
status:
  nodeUid: df6ee903
  bootId: 96cf1c68
  bootedAt: *t
  nonce: 4
  probes:
    - {fault: KubeletProblem, state: Faulty, since: *t, message: no answer, restarts: Unhealed}
    - {fault: CRIProblem, state: Healthy, since: *t, restarts: Spent}
    - {fault: CNIProblem, state: Unknown, since: *t, restarts: Masked}
  restarts:
    - {id: 1798190035517, fault: KubeletProblem, faultSince: *t, at: *t, endedAt: *t, phase: Skipped, message: m, evidence: [e]}
  claimed: worker-1-26b4889e46
  evidence: ["kernel: [12] oops"]
---
apiVersion: nodemend.io/v1alpha1
kind: NodeRepair
metadata: {name: worker-1-26b4889e46}
spec: {node: worker-1, nodeUid: df6ee903, pool: GPU_Pool, fault: KubeletProblem, action: Reboot}
status:
  phase: Succeeded
  message: the node has recovered
  faultSince: &t "2026-12-25T09:13:55.516Z"
  startedAt: *t
  endedAt: *t
  steps: [{at: *t, name: Marked, message: marked}]
  evidence: [an alert]
  pods: [default/db]
  podsLeft: [{pod: default/db, reason: a budget}]
  attempts:
    - {method: agent, at: *t, sentAt: *t, outcome: Skipped}
    - {method: webhook, at: *t, sentAt: *t, sends: 2, outcome: Accepted, uncertain: true, message: HTTP 202}
  inferred: true
  revision: 7
---
apiVersion: nodemend.io/v1alpha1
kind: RepairPool
metadata: {name: gpu-pool-0123456789}
spec:
  pool: GPU_Pool
  slot: {node: worker-2, repair: worker-2-0a, controlPlane: true}
  blocks: [&failure {node: worker-1, repair: worker-1-26b4889e46, fault: KubeletProblem, at: "2026-12-25T09:14:26.183Z"}]
  failures: [*failure]
  pause: {by: ana}
---
apiVersion: nodemend.io/v1alpha1
kind: RepairCluster
metadata: {name: cluster}
spec:
  slots: [{node: worker-2, repair: worker-2-0a}]
  breaker: {open: true, closedAt: "2026-12-25T09:14:26Z", faults: [KubeletProblem]}
  pause: {by: ana}
