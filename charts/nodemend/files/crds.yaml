---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodehealths.nodemend.io
spec:
  group: nodemend.io
  names:
    categories:
    - nodemend
    kind: NodeHealth
    plural: nodehealths
    singular: nodehealth
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.pool
      name: Pool
      type: string
    - jsonPath: .spec.faults[0].name
      name: Fault
      type: string
    - jsonPath: .spec.faults[0].since
      name: For
      type: date
    - jsonPath: .spec.faults[0].reason
      name: Waiting
      type: string
    - jsonPath: .spec.repair.stage
      name: Repair
      type: string
    - jsonPath: .spec.cooldownFrom
      name: Last repair
      type: date
    - jsonPath: .spec.repair.stage
      name: Stage
      priority: 1
      type: string
    - jsonPath: .spec.requests.reason
      name: Request waits
      priority: 1
      type: string
    - jsonPath: .spec.faults[0].message
      name: Why
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Auto-generated derived type for NodeHealthSpec via `CustomResource`
        properties:
          spec:
            description: >-
              A node's faults and the repair under way. The controller writes the spec and
              the node's agent writes the status.
            properties:
              alerts:
                description: The alerts that are firing, and those that resolved lately.
                items:
                  description: One report of a fault by Alertmanager.
                  properties:
                    endsAt:
                      description: Its `endsAt`, once it has resolved.
                      format: date-time
                      nullable: true
                      pattern: ^[0-8][0-9-]{9}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-][01][0-9]:[0-5][0-9])$
                      type: string
                    fault:
                      description: The fault that it reports.
                      type: string
                    key:
                      description: A digest of the alert's labels.
                      type: string
                    seenAt:
                      description: >-
                        When it was last heard. Repeats renew this only on request, or after ten
                        minutes.
                      format: date-time
                      pattern: ^[0-8][0-9-]{9}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-][01][0-9]:[0-5][0-9])$
                      type: string
                    since:
                      description: The onset that it vouches for.
                      format: date-time
                      pattern: ^[0-8][0-9-]{9}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-][01][0-9]:[0-5][0-9])$
                      type: string
                    startsAt:
                      description: Its `startsAt`, by the sender's clock.
                      format: date-time
                      pattern: ^[0-8][0-9-]{9}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-][01][0-9]:[0-5][0-9])$
                      type: string
                    summary:
                      description: Its name and summary.
                      type: string
                    unlisted:
                      description: >-
                        No resolve was sent. It ended because Prometheus or Alertmanager no longer
                        lists it.
                      type: boolean
                  required:
                  - fault
                  - key
                  - seenAt
                  - since
                  - startsAt
                  type: object
                type: array
              approvedAt:
                description: >-
                  When an operator approved a reboot. It covers one repair, of a fault that was
                  open then.
                format: date-time
                nullable: true
                pattern: ^[0-8][0-9-]{9}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-][01][0-9]:[0-5][0-9])$
                type: string
              ask:
                description: The latest request for a fresh witness.
                nullable: true
                properties:
                  at:
                    description: When the request was last made.
                    format: date-time
                    pattern: ^[0-8][0-9-]{9}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-][01][0-9]:[0-5][0-9])$
                    type: string
                  nonce:
                    description: The agent answers by copying this to `status.nonce`.
                    format: uint32
                    maximum: 4294967295.0
                    minimum: 0.0
                    type: integer
                  since:
                    description: When this nonce was first asked for.
                    format: date-time
                    pattern: ^[0-8][0-9-]{9}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-][01][0-9]:[0-5][0-9])$
                    type: string
                required:
                - at
                - nonce
                - since
                type: object
              bootedAt:
                description: When the node was last seen to have booted.
                format: date-time
                nullable: true
                pattern: ^[0-8][0-9-]{9}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-][01][0-9]:[0-5][0-9])$
                type: string
              cooldownFrom:
                description: When the last reboot repair ended. The cooldown counts from here.
                format: date-time
                nullable: true
                pattern: ^[0-8][0-9-]{9}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-][01][0-9]:[0-5][0-9])$
                type: string
              disruptions:
                description: When recent repairs evicted pods or rebooted, for the daily limit.
                items:
                  format: date-time
                  pattern: ^[0-8][0-9-]{9}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-][01][0-9]:[0-5][0-9])$
                  type: string
                type: array
              faults:
                description: The open faults, oldest first.
                items:
                  description: A fault that some source reports.
                  properties:
                    cordonRehearsed:
                      description: A dry run has told of the early cordon.
                      type: boolean
                    disputed:
                      description: The agent has answered that it finds the node healthy.
                      type: boolean
                    disputedUntil:
                      description: >-
                        When the last such dispute ended. The thresholds count from no earlier than
                        this.
                      format: date-time
                      nullable: true
                      pattern: ^[0-8][0-9-]{9}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-][01][0-9]:[0-5][0-9])$
                      type: string
                    interrupted:
                      description: >-
                        A person interrupted this fault's repair, so it waits until it ends or is
                        resumed.
                      type: boolean
                    message:
                      description: What it waits for, and what would change that.
                      type: string
                    name:
                      description: The fault's name.
                      type: string
                    openedAt:
                      description: When the controller first learned of it.
                      format: date-time
                      pattern: ^[0-8][0-9-]{9}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-][01][0-9]:[0-5][0-9])$
                      type: string
                    reason:
                      description: Why it is not being acted on. Absent while its node is being repaired.
                      enum:
                      - BelowThreshold
                      - RestartPending
                      - RestartsSpent
                      - RebootDisabled
                      - NoRebootMethod
                      - Unconfirmed
                      - Disputed
                      - RepairFailed
                      - PoolBusy
                      - PoolBlocked
                      - Cooldown
                      - RebootLimitReached
                      - ClusterBusy
                      - BreakerOpen
                      - BareMetal
                      - Hypernode
                      - ControlPlane
                      - Excluded
                      - Cordoned
                      - BlockedByPod
                      - StartingUp
                      - UnsupportedVersion
                      - OtherController
                      - Paused
                      - Silenced
                      - OutsideWindow
                      - AwaitingApproval
                      - DryRun
                      - null
                      nullable: true
                      type: string
                    rebootRehearsed:
                      description: A dry run has recorded the reboot.
                      type: boolean
                    restartOrderedAt:
                      description: When the agent was ordered to restart the component.
                      format: date-time
                      nullable: true
                      pattern: ^[0-8][0-9-]{9}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-][01][0-9]:[0-5][0-9])$
                      type: string
                    restartSkipped:
                      description: "The restart was recorded and not made: there is no agent, or this is a dry run."
                      type: boolean
                    silenced:
                      description: An Alertmanager silence covers it.
                      type: boolean
                    since:
                      description: Its onset, from which the thresholds count.
                      format: date-time
                      pattern: ^[0-8][0-9-]{9}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-][01][0-9]:[0-5][0-9])$
                      type: string
                  required:
                  - name
                  - openedAt
                  - since
                  type: object
                type: array
              machine:
                description: >-
                  The machine behind the Node, stored from its first reboot repair on. If its
                  Node is deleted and it registers again, it keeps its repair and its limits.
                nullable: true
                properties:
                  providerId:
                    description: The Node's `spec.providerID`.
                    type: string
                  systemUuid:
                    description: The Node's `status.nodeInfo.systemUUID`.
                    type: string
                type: object
              nodeDeletedAt:
                description: >-
                  When the Node was found to be deleted. This object is then kept for as long as
                  the machine has a repair or a limit.
                format: date-time
                nullable: true
                pattern: ^[0-8][0-9-]{9}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-][01][0-9]:[0-5][0-9])$
                type: string
              nodeUid:
                description: The UID of the Node. A new machine under the same name inherits nothing.
                type: string
              pause:
                description: Holds every action on this node.
                nullable: true
                properties:
                  by:
                    default: ""
                    description: Who paused.
                    type: string
                  reason:
                    description: Why.
                    type: string
                  since:
                    description: When the pause began.
                    format: date-time
                    nullable: true
                    pattern: ^[0-8][0-9-]{9}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-][01][0-9]:[0-5][0-9])$
                    type: string
                  until:
                    description: When it ends by itself. Without this, it lasts until it is removed.
                    format: date-time
                    nullable: true
                    pattern: ^[0-8][0-9-]{9}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-][01][0-9]:[0-5][0-9])$
                    type: string
                type: object
              pool:
                description: The node's pool.
                type: string
              rebootOrder:
                description: An order for the agent to reboot the node.
                nullable: true
                properties:
                  announceSteps:
                    description: >-
                      Another method may follow, so the agent stores each further step in
                      `status.rebootStep` before it takes it.
                    type: boolean
                  bootId:
                    description: The boot to be ended.
                    type: string
                  expiresAt:
                    description: After this, the order is void.
                    format: date-time
                    pattern: ^[0-8][0-9-]{9}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-][01][0-9]:[0-5][0-9])$
                    type: string
                  fault:
                    description: The fault to be cured.
                    type: string
                  nodeUid:
                    description: The UID of the Node.
                    type: string
                  repair:
                    description: >-
                      The repair that gives the order. The agent claims it by copying this to
                      `status.claimed`.
                    type: string
                required:
                - bootId
                - expiresAt
                - fault
                - nodeUid
                - repair
                type: object
              recordedRestart:
                description: The last of the agent's restarts whose record is complete.
                format: int64
                type: integer
              repair:
                description: The reboot repair that is under way, or that failed and still holds the node.
                nullable: true
                properties:
                  action:
                    description: "The step that it is at: `powerCycle`, `reset`, `replace` or `drain`. Without this, it is a reboot."
                    type: string
                  added:
                    description: A copy of the Node's annotation `nodemend.io/added`, in case the Node loses it.
                    nullable: true
                    type: string
                  approved:
                    description: The step beyond the reboot that an operator has approved.
                    nullable: true
                    type: string
                  bootId:
                    description: The boot that it is to end.
                    type: string
                  clearSince:
                    description: Since when the node has shown no fault.
                    format: date-time
                    nullable: true
                    pattern: ^[0-8][0-9-]{9}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-][01][0-9]:[0-5][0-9])$
                    type: string
                  counted:
                    description: The repair has been counted towards the node's daily limit.
                    type: boolean
                  drainDeadline:
                    description: When the time for the drain is up.
                    format: date-time
                    pattern: ^[0-8][0-9-]{9}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-][01][0-9]:[0-5][0-9])$
                    type: string
                  drainMode:
                    description: How pods are removed.
                    enum:
                    - evict
                    - taint
                    type: string
                  drained:
                    description: The drain is over.
                    type: boolean
                  fault:
                    description: The fault that led to it.
                    type: string
                  fencedUntil:
                    description: Until when the machine, which is switched off, has the `out-of-service` taint.
                    format: date-time
                    nullable: true
                    pattern: ^[0-8][0-9-]{9}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-][01][0-9]:[0-5][0-9])$
                    type: string
                  filed:
                    description: >-
                      This failed repair shows on its record, its pool and its Node, so nothing is
                      lost if this object is deleted.
                    type: boolean
                  followsARequest:
                    description: >-
                      A request of that failed repair may have begun a shutdown, so the node cannot
                      recover without a new boot.
                    type: boolean
                  heldSince:
                    description: Since when the reboot has lacked a witness, or been held for another reason.
                    format: date-time
                    nullable: true
                    pattern: ^[0-8][0-9-]{9}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-][01][0-9]:[0-5][0-9])$
                    type: string
                  hooksFirst:
                    description: "`beforeDrain` hooks come before the drain."
                    type: boolean
                  id:
                    description: The name of its `NodeRepair`, and the reboot's idempotency key.
                    type: string
                  markVersion:
                    description: >-
                      The only version of the Node on which the marks may be put, so that a late
                      write cannot mark it.
                    format: int64
                    type: integer
                  markedAt:
                    description: When the marks were seen on the Node.
                    format: date-time
                    nullable: true
                    pattern: ^[0-8][0-9-]{9}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-][01][0-9]:[0-5][0-9])$
                    type: string
                  nextStep:
                    description: The step that waits for its checks.
                    nullable: true
                    properties:
                      action:
                        description: "`powerCycle`, `reset` or `replace`."
                        type: string
                      awaitsApproval:
                        description: It waits for `nodemend approve`.
                        type: boolean
                      clearSince:
                        description: Since when the node has shown no fault.
                        format: date-time
                        nullable: true
                        pattern: ^[0-8][0-9-]{9}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-][01][0-9]:[0-5][0-9])$
                        type: string
                      follows:
                        description: How the step before it failed. It is absent if this is the repair's first.
                        type: string
                      since:
                        description: Since when it has waited. An approval starts this again.
                        format: date-time
                        pattern: ^[0-8][0-9-]{9}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-][01][0-9]:[0-5][0-9])$
                        type: string
                    required:
                    - action
                    - since
                    type: object
                  notReady:
                    description: >-
                      The repair began for an alert on a node that was not Ready, and the node has
                      not been Ready since. It goes on even if the cordon resolves that alert.
                    nullable: true
                    properties:
                      resolvedAt:
                        description: When that alert resolved.
                        format: date-time
                        nullable: true
                        pattern: ^[0-8][0-9-]{9}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-][01][0-9]:[0-5][0-9])$
                        type: string
                    type: object
                  orderedAt:
                    description: When the present step was first ordered. Its timeout counts from here.
                    format: date-time
                    nullable: true
                    pattern: ^[0-8][0-9-]{9}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-][01][0-9]:[0-5][0-9])$
                    type: string
                  pool:
                    description: The pool that it began in.
                    type: string
                  recentPods:
                    description: >-
                      The UIDs of the pods that were there at the mark, but are too young to prove it
                      by their age. No other young pod is evicted.
                    items:
                      type: string
                    nullable: true
                    type: array
                  registeredAgain:
                    description: The Node has registered again since the drain, so no further reboot is sent.
                    type: boolean
                  released:
                    description: The repair is done with the node, and its marks are to be removed.
                    type: boolean
                  request:
                    description: The request that it serves, if no fault led to it.
                    nullable: true
                    properties:
                      givenUp:
                        description: >-
                          The node was put back in service because the repair could not go on, so the
                          request fails.
                        type: boolean
                      name:
                        description: >-
                          The name of the `RepairRequest`. It is absent if the file of
                          `reboot.whenRequired` asked for the repair.
                        type: string
                      uid:
                        description: Its UID.
                        type: string
                    type: object
                  retryBootId:
                    description: >-
                      The boot that an operator's retry is to end. If the node boots before the retry
                      begins, the retry lapses.
                    type: string
                  retryOf:
                    description: >-
                      The failed repair whose marks it takes over, if an operator asked for it with
                      `nodemend retry`.
                    nullable: true
                    type: string
                  retryWaitsFor:
                    description: Why the retry that an operator asked for has not begun.
                    type: string
                  stage:
                    description: "`Marking`, `BeforeDrain`, `Draining`, `Drained`, `Rebooting`, `BeforeStep`, `Operating`, `Verifying`, `BeforeReturn`, `Parked`, `Failed` or `Releasing`. Trust this over `status.phase`, which is kept safe for earlier releases. A controller that finds a stage that it does not know leaves the repair as it is."
                    nullable: true
                    type: string
                  status:
                    description: What the record shows.
                    properties:
                      attempts:
                        description: Each use of a method.
                        items:
                          description: The use of one method.
                          properties:
                            actualMethod:
                              description: "`job`, `redfish`, `karpenter` or `clusterApi`, where that is the method."
                              type: string
                            agentStep:
                              description: The last step that the agent announced after it took the order.
                              format: uint8
                              maximum: 255.0
                              minimum: 0.0
                              type: integer
                            at:
                              description: When it was first used.
                              format: date-time
                              pattern: ^[0-8][0-9-]{9}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-][01][0-9]:[0-5][0-9])$
                              type: string
                            call:
                              description: "`powerOff`, `powerOn`, `powerCycle`, `reset` or `replace`. Without this, a reboot was asked for."
                              type: string
                            finished:
                              description: The provider has shown that the operation is over.
                              type: boolean
                            hard:
                              description: This is the forced reboot that follows an orderly one.
                              type: boolean
                            instance:
                              description: >-
                                The cloud's name for the machine. For the `job` method, the namespace of its
                                Job.
                              type: string
                            job:
                              description: The provider's job that carries it out.
                              type: string
                            message:
                              description: The reply, or the cause of the failure.
                              type: string
                            method:
                              description: The method, unless `actualMethod` is set.
                              enum:
                              - agent
                              - webhook
                              - huawei
                              - aws
                              type: string
                            outcome:
                              description: What came of the last request.
                              enum:
                              - Accepted
                              - Sent
                              - Deferred
                              - Unknown
                              - Refused
                              - Skipped
                              - Failed
                              type: string
                            progress:
                              description: >-
                                The latest news from the provider since that reply, such as how its job ended.
                                It is absent while there is none.
                              type: string
                            repliedAt:
                              description: When the reply, or the latest news, was heard.
                              format: date-time
                              nullable: true
                              pattern: ^[0-8][0-9-]{9}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-][01][0-9]:[0-5][0-9])$
                              type: string
                            requestId:
                              description: The provider's ID for the last request, which its support will ask for.
                              type: string
                            sends:
                              description: How often it was sent.
                              format: uint32
                              maximum: 4294967295.0
                              minimum: 0.0
                              type: integer
                            sentAt:
                              description: When the request was last sent.
                              format: date-time
                              pattern: ^[0-8][0-9-]{9}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-][01][0-9]:[0-5][0-9])$
                              type: string
                            uncertain:
                              description: Some request may have rebooted the machine without saying so.
                              type: boolean
                          required:
                          - at
                          - method
                          - outcome
                          - sentAt
                          type: object
                        type: array
                      cause:
                        description: "Why a repair that marked its node has failed: `NotCured`, `NotBack`, `MethodFailed`, `StepUnfinished`, `DrainFailed`, `HookFailed`, `Unconfirmed`, `CalledOff` or `Unknown`."
                        type: string
                      endedAt:
                        description: When it ended.
                        format: date-time
                        nullable: true
                        pattern: ^[0-8][0-9-]{9}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-][01][0-9]:[0-5][0-9])$
                        type: string
                      evidence:
                        description: What showed the fault, and the last words of any Job that failed.
                        items:
                          type: string
                        type: array
                      faultSince:
                        description: The fault's onset.
                        format: date-time
                        pattern: ^[0-8][0-9-]{9}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-][01][0-9]:[0-5][0-9])$
                        type: string
                      hooks:
                        description: Each hook that has begun.
                        items:
                          description: The one run of a hook in a repair.
                          properties:
                            endedAt:
                              description: When it ended.
                              format: date-time
                              nullable: true
                              pattern: ^[0-8][0-9-]{9}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-][01][0-9]:[0-5][0-9])$
                              type: string
                            job:
                              description: Its Job, if it has one.
                              nullable: true
                              properties:
                                name:
                                  description: >-
                                    Its name. It follows from the repair, so that a crash cannot lead to a second
                                    Job.
                                  type: string
                                namespace:
                                  description: Its namespace.
                                  type: string
                              required:
                              - name
                              - namespace
                              type: object
                            jobSeen:
                              description: The Job has been seen, so it is not made again if someone deletes it.
                              type: boolean
                            message:
                              description: What was last heard of it.
                              type: string
                            name:
                              description: The hook's name in the policy.
                              type: string
                            point:
                              description: "`beforeDrain` or `beforeReturn`."
                              type: string
                            startedAt:
                              description: When it began. Its timeout counts from here.
                              format: date-time
                              pattern: ^[0-8][0-9-]{9}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-][01][0-9]:[0-5][0-9])$
                              type: string
                            state:
                              description: "`Running`, `Passed`, `Failed`, or `Stopped` if it did not end by itself."
                              type: string
                          required:
                          - name
                          - point
                          - startedAt
                          - state
                          type: object
                        type: array
                      inferred:
                        description: The recovery was inferred from the absence of alerts, not seen by a probe.
                        type: boolean
                      logs:
                        description: What the node's agent read in its logs around each step.
                        items:
                          description: Lines of a node's logs.
                          properties:
                            at:
                              description: When they were read, by the node's clock.
                              format: date-time
                              pattern: ^[0-8][0-9-]{9}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-][01][0-9]:[0-5][0-9])$
                              type: string
                            lines:
                              description: The lines, oldest first for each source.
                              items:
                                type: string
                              type: array
                            previousBoot:
                              description: >-
                                They are the end of the boot that the step ended. Without this, they were read
                                before the step.
                              type: boolean
                            repair:
                              description: The repair that they were read for.
                              type: string
                            step:
                              description: The step that they were read for.
                              type: string
                          required:
                          - at
                          - repair
                          - step
                          type: object
                        type: array
                      message:
                        description: What is happening, or how it ended.
                        type: string
                      phase:
                        description: Where the repair stands.
                        enum:
                        - Draining
                        - Rebooting
                        - Verifying
                        - Succeeded
                        - Failed
                        - Cancelled
                        - Skipped
                        - DryRun
                        type: string
                      pods:
                        description: The pods to be evicted, as `namespace/name`.
                        items:
                          type: string
                        type: array
                      podsLeft:
                        description: The pods that were still there when the drain ended.
                        items:
                          description: A pod that outlasted the drain.
                          properties:
                            pod:
                              description: As `namespace/name`.
                              type: string
                            reason:
                              description: What kept it, such as a disruption budget.
                              type: string
                          required:
                          - pod
                          type: object
                        type: array
                      revision:
                        description: Rises with each change, so that an older copy never replaces a newer one.
                        format: uint32
                        maximum: 4294967295.0
                        minimum: 0.0
                        type: integer
                      startedAt:
                        description: When the repair began.
                        format: date-time
                        pattern: ^[0-8][0-9-]{9}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-][01][0-9]:[0-5][0-9])$
                        type: string
                      steps:
                        description: Each step, in order.
                        items:
                          description: One step of a repair. It is also an Event on the Node.
                          properties:
                            at:
                              description: When it was taken.
                              format: date-time
                              pattern: ^[0-8][0-9-]{9}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-][01][0-9]:[0-5][0-9])$
                              type: string
                            message:
                              description: What happened.
                              type: string
                            name:
                              description: The Event's reason.
                              type: string
                          required:
                          - at
                          - name
                          type: object
                        type: array
                    required:
                    - faultSince
                    - phase
                    - startedAt
                    type: object
                  unblocked:
                    description: An operator freed the pool from this failed repair.
                    type: boolean
                required:
                - drainDeadline
                - drainMode
                - fault
                - id
                - pool
                - status
                type: object
              requests:
                description: >-
                  Where the node stands with the requests that name it, and with
                  `reboot.whenRequired`.
                nullable: true
                properties:
                  approved:
                    description: "What an operator has approved: the UID of a request, or the boot that `reboot.whenRequired` is to end."
                    type: string
                  done:
                    description: >-
                      The UIDs of the requests that have no more to do here, even though the node has
                      not rebooted.
                    items:
                      type: string
                    type: array
                  message:
                    description: What it waits for, and what would change that.
                    type: string
                  reason:
                    description: >-
                      Why the node cannot be drained or rebooted on request now. It is absent while
                      the node only waits for its turn.
                    enum:
                    - BelowThreshold
                    - RestartPending
                    - RestartsSpent
                    - RebootDisabled
                    - NoRebootMethod
                    - Unconfirmed
                    - Disputed
                    - RepairFailed
                    - PoolBusy
                    - PoolBlocked
                    - Cooldown
                    - RebootLimitReached
                    - ClusterBusy
                    - BreakerOpen
                    - BareMetal
                    - Hypernode
                    - ControlPlane
                    - Excluded
                    - Cordoned
                    - BlockedByPod
                    - StartingUp
                    - UnsupportedVersion
                    - OtherController
                    - Paused
                    - Silenced
                    - OutsideWindow
                    - AwaitingApproval
                    - DryRun
                    - null
                    nullable: true
                    type: string
                  requiredInBoot:
                    description: >-
                      The last boot that `reboot.whenRequired` set out to end. In a later boot, its
                      file counts only after it has been seen gone.
                    type: string
                  retryRequiredAt:
                    description: >-
                      A reboot for `reboot.whenRequired` was given up, and is not tried again before
                      this.
                    format: date-time
                    nullable: true
                    pattern: ^[0-8][0-9-]{9}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-][01][0-9]:[0-5][0-9])$
                    type: string
                type: object
              resources:
                description: What a repair must bring back, for `verify.resources`.
                nullable: true
                properties:
                  counts:
                    additionalProperties:
                      format: int64
                      type: integer
                    description: How many of each the node had.
                    type: object
                  lowSince:
                    description: Since when it has had fewer.
                    format: date-time
                    nullable: true
                    pattern: ^[0-8][0-9-]{9}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-][01][0-9]:[0-5][0-9])$
                    type: string
                required:
                - counts
                type: object
              retry:
                description: >-
                  Allows a failed node one more repair, whatever its cooldown and the daily
                  limits say.
                type: boolean
              sequence:
                description: How many repairs were begun or given up. The next one's name follows from it.
                format: uint32
                maximum: 4294967295.0
                minimum: 0.0
                type: integer
            required:
            - nodeUid
            type: object
          status:
            description: >-
              The agent's view of its node. It is written only when something changes, or in
              answer to `spec.ask`.
            nullable: true
            properties:
              abilities:
                description: What the agent is able and allowed to do. An older agent leaves it out.
                nullable: true
                properties:
                  cannotReboot:
                    description: Why it would not reboot the node. Absent if it would.
                    type: string
                  readsLogs:
                    description: It reads the node's logs for each step of a repair.
                    type: boolean
                type: object
              bootId:
                description: The boot in which this was written.
                type: string
              bootedAt:
                description: When that boot began.
                format: date-time
                nullable: true
                pattern: ^[0-8][0-9-]{9}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-][01][0-9]:[0-5][0-9])$
                type: string
              claimed:
                description: The repair whose reboot order the agent has taken.
                type: string
              evidence:
                description: What the agent saw just before that reboot.
                items:
                  type: string
                type: array
              logs:
                description: >-
                  Lines of the node's logs that the controller has yet to copy to a repair's
                  record.
                items:
                  description: Lines of a node's logs.
                  properties:
                    at:
                      description: When they were read, by the node's clock.
                      format: date-time
                      pattern: ^[0-8][0-9-]{9}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-][01][0-9]:[0-5][0-9])$
                      type: string
                    lines:
                      description: The lines, oldest first for each source.
                      items:
                        type: string
                      type: array
                    previousBoot:
                      description: >-
                        They are the end of the boot that the step ended. Without this, they were read
                        before the step.
                      type: boolean
                    repair:
                      description: The repair that they were read for.
                      type: string
                    step:
                      description: The step that they were read for.
                      type: string
                  required:
                  - at
                  - repair
                  - step
                  type: object
                type: array
              nodeUid:
                description: The UID of the Node that the agent runs on.
                type: string
              nonce:
                description: The last request that the agent has answered.
                format: uint32
                maximum: 4294967295.0
                minimum: 0.0
                type: integer
              probes:
                description: The result of each probe.
                items:
                  description: The state of one component.
                  properties:
                    cannotRestart:
                      description: Why the agent could not restart the component, or is not allowed to.
                      type: string
                    fault:
                      description: The fault that is probed for.
                      type: string
                    message:
                      description: What the probe saw.
                      type: string
                    restarts:
                      description: How far restarts have come for this fault.
                      enum:
                      - Unhealed
                      - Spent
                      - Masked
                      nullable: true
                      type: string
                    since:
                      description: The first probe of the present run of failures or passes.
                      format: date-time
                      pattern: ^[0-8][0-9-]{9}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-][01][0-9]:[0-5][0-9])$
                      type: string
                    state:
                      description: "`Unknown` means that the probe cannot tell, which is never a fault."
                      enum:
                      - Healthy
                      - Faulty
                      - Unknown
                      type: string
                  required:
                  - fault
                  - since
                  - state
                  type: object
                type: array
              rebootRequired:
                description: >-
                  Whether the file of `reboot.whenRequired` exists. It is absent while the agent
                  does not look for it.
                nullable: true
                type: boolean
              rebootStep:
                description: "The last step of that reboot that the agent has announced: 2 is the signal to PID 1, and 3 is sysrq."
                format: uint8
                maximum: 255.0
                minimum: 0.0
                type: integer
              restarts:
                description: Restarts that the controller has yet to finish recording.
                items:
                  description: One restart by the agent.
                  properties:
                    at:
                      description: When the restart began.
                      format: date-time
                      pattern: ^[0-8][0-9-]{9}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-][01][0-9]:[0-5][0-9])$
                      type: string
                    endedAt:
                      description: When its outcome was known.
                      format: date-time
                      nullable: true
                      pattern: ^[0-8][0-9-]{9}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-][01][0-9]:[0-5][0-9])$
                      type: string
                    evidence:
                      description: What the agent saw just before.
                      items:
                        type: string
                      type: array
                    fault:
                      description: The fault that it was for.
                      type: string
                    faultSince:
                      description: That fault's onset.
                      format: date-time
                      pattern: ^[0-8][0-9-]{9}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-][01][0-9]:[0-5][0-9])$
                      type: string
                    id:
                      description: Rises with each restart on this node.
                      format: int64
                      type: integer
                    message:
                      description: What was restarted, and what came of it.
                      type: string
                    phase:
                      description: "`Verifying` until the outcome is known."
                      enum:
                      - Draining
                      - Rebooting
                      - Verifying
                      - Succeeded
                      - Failed
                      - Cancelled
                      - Skipped
                      - DryRun
                      type: string
                  required:
                  - at
                  - fault
                  - faultSince
                  - id
                  - phase
                  type: object
                type: array
              writtenAt:
                description: When this was written, by the node's clock.
                format: date-time
                nullable: true
                pattern: ^[0-8][0-9-]{9}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-][01][0-9]:[0-5][0-9])$
                type: string
            type: object
        required:
        - spec
        title: NodeHealth
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: noderepairs.nodemend.io
spec:
  group: nodemend.io
  names:
    categories:
    - nodemend
    kind: NodeRepair
    plural: noderepairs
    singular: noderepair
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.node
      name: Node
      type: string
    - jsonPath: .spec.pool
      name: Pool
      type: string
    - jsonPath: .spec.fault
      name: Fault
      type: string
    - jsonPath: .spec['lastAction','action']
      name: Action
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.startedAt
      name: Age
      type: date
    - jsonPath: .status.message
      name: Message
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Auto-generated derived type for NodeRepairSpec via `CustomResource`
        properties:
          spec:
            description: >-
              The record of one restart, or of one repair that marks its node. It outlives
              its node. Editing or deleting it steers nothing.
            properties:
              action:
                description: >-
                  What is done about the fault. `Reboot` stands for any repair that marks the
                  node; see `lastAction`.
                enum:
                - Restart
                - Reboot
                type: string
              fault:
                description: >-
                  The fault that led to it. It is `Requested` for a `RepairRequest`, and
                  `RebootRequired` for `reboot.whenRequired`.
                type: string
              lastAction:
                description: "`PowerCycle`, `Reset`, `Replace` or `Drain`, if that is the last step of the repair. Where this is set, it counts instead of `action`."
                type: string
              node:
                description: The node's name.
                type: string
              nodeUid:
                description: The node's UID.
                type: string
              pool:
                description: The pool that the repair began in.
                type: string
              request:
                description: The `RepairRequest` that asked for it.
                type: string
            required:
            - action
            - fault
            - node
            - pool
            type: object
          status:
            description: How a repair has gone.
            nullable: true
            properties:
              attempts:
                description: Each use of a method.
                items:
                  description: The use of one method.
                  properties:
                    actualMethod:
                      description: "`job`, `redfish`, `karpenter` or `clusterApi`, where that is the method."
                      type: string
                    agentStep:
                      description: The last step that the agent announced after it took the order.
                      format: uint8
                      maximum: 255.0
                      minimum: 0.0
                      type: integer
                    at:
                      description: When it was first used.
                      format: date-time
                      pattern: ^[0-8][0-9-]{9}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-][01][0-9]:[0-5][0-9])$
                      type: string
                    call:
                      description: "`powerOff`, `powerOn`, `powerCycle`, `reset` or `replace`. Without this, a reboot was asked for."
                      type: string
                    finished:
                      description: The provider has shown that the operation is over.
                      type: boolean
                    hard:
                      description: This is the forced reboot that follows an orderly one.
                      type: boolean
                    instance:
                      description: >-
                        The cloud's name for the machine. For the `job` method, the namespace of its
                        Job.
                      type: string
                    job:
                      description: The provider's job that carries it out.
                      type: string
                    message:
                      description: The reply, or the cause of the failure.
                      type: string
                    method:
                      description: The method, unless `actualMethod` is set.
                      enum:
                      - agent
                      - webhook
                      - huawei
                      - aws
                      type: string
                    outcome:
                      description: What came of the last request.
                      enum:
                      - Accepted
                      - Sent
                      - Deferred
                      - Unknown
                      - Refused
                      - Skipped
                      - Failed
                      type: string
                    progress:
                      description: >-
                        The latest news from the provider since that reply, such as how its job ended.
                        It is absent while there is none.
                      type: string
                    repliedAt:
                      description: When the reply, or the latest news, was heard.
                      format: date-time
                      nullable: true
                      pattern: ^[0-8][0-9-]{9}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-][01][0-9]:[0-5][0-9])$
                      type: string
                    requestId:
                      description: The provider's ID for the last request, which its support will ask for.
                      type: string
                    sends:
                      description: How often it was sent.
                      format: uint32
                      maximum: 4294967295.0
                      minimum: 0.0
                      type: integer
                    sentAt:
                      description: When the request was last sent.
                      format: date-time
                      pattern: ^[0-8][0-9-]{9}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-][01][0-9]:[0-5][0-9])$
                      type: string
                    uncertain:
                      description: Some request may have rebooted the machine without saying so.
                      type: boolean
                  required:
                  - at
                  - method
                  - outcome
                  - sentAt
                  type: object
                type: array
              cause:
                description: "Why a repair that marked its node has failed: `NotCured`, `NotBack`, `MethodFailed`, `StepUnfinished`, `DrainFailed`, `HookFailed`, `Unconfirmed`, `CalledOff` or `Unknown`."
                type: string
              endedAt:
                description: When it ended.
                format: date-time
                nullable: true
                pattern: ^[0-8][0-9-]{9}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-][01][0-9]:[0-5][0-9])$
                type: string
              evidence:
                description: What showed the fault, and the last words of any Job that failed.
                items:
                  type: string
                type: array
              faultSince:
                description: The fault's onset.
                format: date-time
                pattern: ^[0-8][0-9-]{9}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-][01][0-9]:[0-5][0-9])$
                type: string
              hooks:
                description: Each hook that has begun.
                items:
                  description: The one run of a hook in a repair.
                  properties:
                    endedAt:
                      description: When it ended.
                      format: date-time
                      nullable: true
                      pattern: ^[0-8][0-9-]{9}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-][01][0-9]:[0-5][0-9])$
                      type: string
                    job:
                      description: Its Job, if it has one.
                      nullable: true
                      properties:
                        name:
                          description: >-
                            Its name. It follows from the repair, so that a crash cannot lead to a second
                            Job.
                          type: string
                        namespace:
                          description: Its namespace.
                          type: string
                      required:
                      - name
                      - namespace
                      type: object
                    jobSeen:
                      description: The Job has been seen, so it is not made again if someone deletes it.
                      type: boolean
                    message:
                      description: What was last heard of it.
                      type: string
                    name:
                      description: The hook's name in the policy.
                      type: string
                    point:
                      description: "`beforeDrain` or `beforeReturn`."
                      type: string
                    startedAt:
                      description: When it began. Its timeout counts from here.
                      format: date-time
                      pattern: ^[0-8][0-9-]{9}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-][01][0-9]:[0-5][0-9])$
                      type: string
                    state:
                      description: "`Running`, `Passed`, `Failed`, or `Stopped` if it did not end by itself."
                      type: string
                  required:
                  - name
                  - point
                  - startedAt
                  - state
                  type: object
                type: array
              inferred:
                description: The recovery was inferred from the absence of alerts, not seen by a probe.
                type: boolean
              logs:
                description: What the node's agent read in its logs around each step.
                items:
                  description: Lines of a node's logs.
                  properties:
                    at:
                      description: When they were read, by the node's clock.
                      format: date-time
                      pattern: ^[0-8][0-9-]{9}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-][01][0-9]:[0-5][0-9])$
                      type: string
                    lines:
                      description: The lines, oldest first for each source.
                      items:
                        type: string
                      type: array
                    previousBoot:
                      description: >-
                        They are the end of the boot that the step ended. Without this, they were read
                        before the step.
                      type: boolean
                    repair:
                      description: The repair that they were read for.
                      type: string
                    step:
                      description: The step that they were read for.
                      type: string
                  required:
                  - at
                  - repair
                  - step
                  type: object
                type: array
              message:
                description: What is happening, or how it ended.
                type: string
              phase:
                description: Where the repair stands.
                enum:
                - Draining
                - Rebooting
                - Verifying
                - Succeeded
                - Failed
                - Cancelled
                - Skipped
                - DryRun
                type: string
              pods:
                description: The pods to be evicted, as `namespace/name`.
                items:
                  type: string
                type: array
              podsLeft:
                description: The pods that were still there when the drain ended.
                items:
                  description: A pod that outlasted the drain.
                  properties:
                    pod:
                      description: As `namespace/name`.
                      type: string
                    reason:
                      description: What kept it, such as a disruption budget.
                      type: string
                  required:
                  - pod
                  type: object
                type: array
              revision:
                description: Rises with each change, so that an older copy never replaces a newer one.
                format: uint32
                maximum: 4294967295.0
                minimum: 0.0
                type: integer
              startedAt:
                description: When the repair began.
                format: date-time
                pattern: ^[0-8][0-9-]{9}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-][01][0-9]:[0-5][0-9])$
                type: string
              steps:
                description: Each step, in order.
                items:
                  description: One step of a repair. It is also an Event on the Node.
                  properties:
                    at:
                      description: When it was taken.
                      format: date-time
                      pattern: ^[0-8][0-9-]{9}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-][01][0-9]:[0-5][0-9])$
                      type: string
                    message:
                      description: What happened.
                      type: string
                    name:
                      description: The Event's reason.
                      type: string
                  required:
                  - at
                  - name
                  type: object
                type: array
            required:
            - faultSince
            - phase
            - startedAt
            type: object
        required:
        - spec
        title: NodeRepair
        type: object
    selectableFields:
    - jsonPath: .spec.node
    - jsonPath: .spec.pool
    - jsonPath: .spec.fault
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: repairpools.nodemend.io
spec:
  group: nodemend.io
  names:
    categories:
    - nodemend
    kind: RepairPool
    plural: repairpools
    singular: repairpool
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.pool
      name: Pool
      type: string
    - jsonPath: .spec.slot.node
      name: Repairing
      type: string
    - jsonPath: .spec.blocks[0].node
      name: Blocked by
      type: string
    - jsonPath: .spec.pause.by
      name: Paused by
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Auto-generated derived type for RepairPoolSpec via `CustomResource`
        properties:
          spec:
            description: A node pool's slots for reboot repairs, and what blocks it.
            properties:
              blocks:
                description: Failed repairs that stop every reboot in the pool.
                items:
                  description: A reboot repair that failed.
                  properties:
                    at:
                      description: When it failed.
                      format: date-time
                      pattern: ^[0-8][0-9-]{9}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-][01][0-9]:[0-5][0-9])$
                      type: string
                    fault:
                      description: The fault that it did not cure.
                      type: string
                    node:
                      description: The node's name.
                      type: string
                    repair:
                      description: The name of the `NodeRepair`.
                      type: string
                  required:
                  - at
                  - fault
                  - node
                  - repair
                  type: object
                type: array
              cordoned:
                description: "The nodes that count towards `limits.cordonedPerPool`: each is cordoned early or left drained, or may soon be."
                items:
                  type: string
                type: array
              failures:
                description: Recent failed repairs, for the daily limit.
                items:
                  description: A reboot repair that failed.
                  properties:
                    at:
                      description: When it failed.
                      format: date-time
                      pattern: ^[0-8][0-9-]{9}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-][01][0-9]:[0-5][0-9])$
                      type: string
                    fault:
                      description: The fault that it did not cure.
                      type: string
                    node:
                      description: The node's name.
                      type: string
                    repair:
                      description: The name of the `NodeRepair`.
                      type: string
                  required:
                  - at
                  - fault
                  - node
                  - repair
                  type: object
                type: array
              moreSlots:
                description: The other such repairs, where `limits.concurrentPerPool` allows more than one.
                items:
                  description: One repair's right to go ahead.
                  properties:
                    controlPlane:
                      description: The node is part of the control plane.
                      type: boolean
                    node:
                      description: The node's name.
                      type: string
                    repair:
                      description: The name of the `NodeRepair`.
                      type: string
                  required:
                  - node
                  - repair
                  type: object
                type: array
              pause:
                description: Holds every action in this pool.
                nullable: true
                properties:
                  by:
                    default: ""
                    description: Who paused.
                    type: string
                  reason:
                    description: Why.
                    type: string
                  since:
                    description: When the pause began.
                    format: date-time
                    nullable: true
                    pattern: ^[0-8][0-9-]{9}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-][01][0-9]:[0-5][0-9])$
                    type: string
                  until:
                    description: When it ends by itself. Without this, it lasts until it is removed.
                    format: date-time
                    nullable: true
                    pattern: ^[0-8][0-9-]{9}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-][01][0-9]:[0-5][0-9])$
                    type: string
                type: object
              pool:
                description: The pool's name, which need not be a valid object name.
                type: string
              rebuilds:
                description: >-
                  Recent resets and replacements, for the daily limit. Each is entered just
                  before it is ordered.
                items:
                  description: One reset or replacement.
                  properties:
                    at:
                      description: When it was entered.
                      format: date-time
                      pattern: ^[0-8][0-9-]{9}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-][01][0-9]:[0-5][0-9])$
                      type: string
                    key:
                      description: The idempotency key of the step, which begins with the name of its `NodeRepair`.
                      type: string
                  required:
                  - at
                  - key
                  type: object
                type: array
              slot:
                description: The repair that may mark a node. No timer ever frees this.
                nullable: true
                properties:
                  controlPlane:
                    description: The node is part of the control plane.
                    type: boolean
                  node:
                    description: The node's name.
                    type: string
                  repair:
                    description: The name of the `NodeRepair`.
                    type: string
                required:
                - node
                - repair
                type: object
            required:
            - pool
            type: object
        required:
        - spec
        title: RepairPool
        type: object
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: repairclusters.nodemend.io
spec:
  group: nodemend.io
  names:
    categories:
    - nodemend
    kind: RepairCluster
    plural: repairclusters
    singular: repaircluster
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.slots[0].node
      name: Repairing
      type: string
    - jsonPath: .spec.breaker.open
      name: Breaker open
      type: boolean
    - jsonPath: .spec.pause.by
      name: Paused by
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Auto-generated derived type for RepairClusterSpec via `CustomResource`
        properties:
          spec:
            description: The limits that span all pools.
            properties:
              breaker:
                default:
                  open: false
                description: Stops repairs when too many nodes look faulty at once.
                properties:
                  changedAt:
                    description: When `open` or `faults` last changed.
                    format: date-time
                    nullable: true
                    pattern: ^[0-8][0-9-]{9}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-][01][0-9]:[0-5][0-9])$
                    type: string
                  closedAt:
                    description: When it last closed. Only a witness from after this counts.
                    format: date-time
                    nullable: true
                    pattern: ^[0-8][0-9-]{9}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-][01][0-9]:[0-5][0-9])$
                    type: string
                  faults:
                    description: Faults that are so widespread that their restarts wait too.
                    items:
                      type: string
                    type: array
                  open:
                    default: false
                    description: No reboot starts.
                    type: boolean
                type: object
              pause:
                description: Holds every action in the cluster.
                nullable: true
                properties:
                  by:
                    default: ""
                    description: Who paused.
                    type: string
                  reason:
                    description: Why.
                    type: string
                  since:
                    description: When the pause began.
                    format: date-time
                    nullable: true
                    pattern: ^[0-8][0-9-]{9}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-][01][0-9]:[0-5][0-9])$
                    type: string
                  until:
                    description: When it ends by itself. Without this, it lasts until it is removed.
                    format: date-time
                    nullable: true
                    pattern: ^[0-8][0-9-]{9}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-][01][0-9]:[0-5][0-9])$
                    type: string
                type: object
              slots:
                description: The reboot repairs that may run.
                items:
                  description: One repair's right to go ahead.
                  properties:
                    controlPlane:
                      description: The node is part of the control plane.
                      type: boolean
                    node:
                      description: The node's name.
                      type: string
                    repair:
                      description: The name of the `NodeRepair`.
                      type: string
                  required:
                  - node
                  - repair
                  type: object
                type: array
            type: object
          status:
            description: The leading controller's account of itself.
            nullable: true
            properties:
              agentPolicy:
                default: ""
                description: The part of that policy that the agents follow, as JSON.
                type: string
              checkup:
                default: ""
                description: The last request of `nodemend doctor` that it has answered.
                type: string
              findings:
                default: []
                description: "Its answer: the checks that need its credentials or its network."
                items:
                  description: The result of one check.
                  properties:
                    check:
                      description: What was checked.
                      type: string
                    fix:
                      description: How to fix it.
                      type: string
                    level:
                      description: A `Note` is something to know, or that could not be checked.
                      enum:
                      - Ok
                      - Note
                      - Problem
                      type: string
                    message:
                      description: What was found.
                      type: string
                  required:
                  - check
                  - level
                  - message
                  type: object
                type: array
              firstNotificationAt:
                description: When a notification first arrived.
                format: date-time
                nullable: true
                pattern: ^[0-8][0-9-]{9}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-][01][0-9]:[0-5][0-9])$
                type: string
              ignoredAlerts:
                default: []
                description: "The latest alerts of the past day that no replica could use: up to ten, one of each name."
                items:
                  description: An alert that reached the webhook and could not be used.
                  properties:
                    alert:
                      default: ""
                      description: Its name.
                      type: string
                    at:
                      default: "1970-01-01T00:00:00Z"
                      description: When it arrived. Repeats renew this every ten minutes.
                      format: date-time
                      pattern: ^[0-8][0-9-]{9}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-][01][0-9]:[0-5][0-9])$
                      type: string
                    labels:
                      default: ""
                      description: Its other labels.
                      type: string
                    reason:
                      default: ""
                      description: Why it was ignored.
                      type: string
                  type: object
                type: array
              namespace:
                default: ""
                description: The namespace of its Lease.
                type: string
              policy:
                default: ""
                description: The policy in force, as JSON, with every URL hidden.
                type: string
              policyError:
                default: ""
                description: Why the latest edit of the policy was refused.
                type: string
              problems:
                default: []
                description: What it cannot read or do, and why. Only the first twenty are listed.
                items:
                  description: Something that the controller cannot read or do.
                  properties:
                    kind:
                      default: ""
                      description: "`unreadable`, `watch`, `request`, `alertmanager` or `prometheus`."
                      type: string
                    message:
                      default: ""
                      description: What fails, in the words of the server that refused it.
                      type: string
                    node:
                      description: The node, if it concerns only one.
                      type: string
                  type: object
                type: array
              version:
                default: ""
                description: Its version.
                type: string
            type: object
        required:
        - spec
        title: RepairCluster
        type: object
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: repairrequests.nodemend.io
spec:
  group: nodemend.io
  names:
    categories:
    - nodemend
    kind: RepairRequest
    plural: repairrequests
    singular: repairrequest
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.action
      name: Action
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.done
      name: Done
      type: integer
    - jsonPath: .status.total
      name: Total
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.message
      name: Message
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Auto-generated derived type for RepairRequestSpec via `CustomResource`
        properties:
          spec:
            description: >-
              Asks for nodes to be drained, rebooted or rebuilt, within nodemend's limits. To
              cancel it, run `nodemend cancel` or delete it.
            properties:
              action:
                description: "`drain`, `reboot`, `powerCycle`, `reset` or `replace`. A drained node stays out of service until the request is cancelled."
                type: string
              nodes:
                description: The nodes, by name. Set exactly one of `nodes`, `pool` and `selector`.
                items:
                  type: string
                type: array
              now:
                description: Do not wait for `reboot.windows` or `reboot.cooldown`. Every other limit holds.
                type: boolean
              pool:
                description: Every node of this pool.
                type: string
              reason:
                description: Why, for whoever finds a node marked.
                type: string
              selector:
                description: "Every node that has these labels: text as for `kubectl -l`, or `matchLabels` and `matchExpressions`."
                x-kubernetes-preserve-unknown-fields: true
            required:
            - action
            type: object
            x-kubernetes-validations:
            - message: a request cannot be changed; cancel it, and make another
              rule: self == oldSelf
          status:
            description: How far a request has come.
            nullable: true
            properties:
              acceptedAt:
                description: When its nodes were chosen. It is absent if the request was refused.
                format: date-time
                nullable: true
                pattern: ^[0-8][0-9-]{9}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-][01][0-9]:[0-5][0-9])$
                type: string
              done:
                default: 0
                description: >-
                  How many of its nodes need nothing more. Above 100 nodes, this and the message
                  may be a minute old.
                format: uint32
                maximum: 4294967295.0
                minimum: 0.0
                type: integer
              endedAt:
                description: When it ended.
                format: date-time
                nullable: true
                pattern: ^[0-8][0-9-]{9}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-][01][0-9]:[0-5][0-9])$
                type: string
              lastDoneAt:
                description: When `done` last changed.
                format: date-time
                nullable: true
                pattern: ^[0-8][0-9-]{9}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-][01][0-9]:[0-5][0-9])$
                type: string
              leftOut:
                description: >-
                  How many more nodes its pool or selector has, which are excluded, bare metal or
                  in the control plane.
                format: uint32
                maximum: 4294967295.0
                minimum: 0.0
                type: integer
              message:
                default: ""
                description: What is happening, what it waits for, or how it ended.
                type: string
              phase:
                default: Pending
                description: It is `Pending` until the first node's turn has come.
                enum:
                - Pending
                - Running
                - Succeeded
                - Failed
                - Cancelled
                type: string
              startedAt:
                description: When the first node's turn came.
                format: date-time
                nullable: true
                pattern: ^[0-8][0-9-]{9}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-][01][0-9]:[0-5][0-9])$
                type: string
              targets:
                description: >-
                  The nodes that were chosen, in order. Each name is followed by a digest of the
                  Node's UID and one of its boot ID.
                items:
                  type: string
                type: array
              total:
                default: 0
                description: How many nodes it is for.
                format: uint32
                maximum: 4294967295.0
                minimum: 0.0
                type: integer
              updatedAt:
                description: When this status was written.
                format: date-time
                nullable: true
                pattern: ^[0-8][0-9-]{9}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-][01][0-9]:[0-5][0-9])$
                type: string
            type: object
        required:
        - spec
        title: RepairRequest
        type: object
    served: true
    storage: true
    subresources:
      status: {}
