# Each alert is quiet just before its time, and fires then.
rule_files: [../nodemend.yaml]
evaluation_interval: 30s

tests:
  - name: a failed reboot, and not a failed restart or a success
    interval: 1m
    input_series:
      - {values: 0x4 1x60, series: 'nodemend_repairs_total{pool="a", fault="F", action="reboot", outcome="failed"}'}
      - {values: 0+1x60, series: 'nodemend_repairs_total{pool="a", fault="F", action="restart", outcome="failed"}'}
      - {values: 0+1x60, series: 'nodemend_repairs_total{pool="a", fault="F", action="reboot", outcome="succeeded"}'}
    alert_rule_test:
      - {alertname: NodemendRepairFailed, eval_time: 4m, exp_alerts: []}
      - {alertname: NodemendRepairFailed, eval_time: 40m, exp_alerts: []}
      - alertname: NodemendRepairFailed
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, pool: a, fault: F}
            exp_annotations:
              summary: "The repair of a node in pool a has failed (F)"
              description: "Its record says why. Next, run `kubectl get noderepairs`."
              runbook_url: docs/runbook.md#a-repair-failed

  - name: a failed node is named once, for as long as it stays marked, even after its pool is unblocked
    interval: 1m
    input_series:
      - {values: 0x4 1x120, series: 'nodemend_repairs_total{pool="a", fault="F", action="power_cycle", outcome="failed"}'}
      - {values: 0x4 1x5 0x120, series: 'nodemend_pool_blocked{pool="a"}'}
      - values: _x5 1x90 stale
        series: 'nodemend_node_failed{node="n1", pool="a", fault="F", action="power_cycle", cause="MethodFailed"}'
    alert_rule_test:
      - {alertname: NodemendRepairFailed, eval_time: 4m, exp_alerts: []}
      - alertname: NodemendRepairFailed
        eval_time: 5m
        exp_alerts: &failed
          - exp_labels: {severity: warning, node: n1, pool: a, fault: F, action: power_cycle, cause: MethodFailed}
            exp_annotations:
              summary: "The repair of n1 in pool a has failed (F)"
              description: >-
                The power cycle was refused or has failed, so check the method and its credentials.
                The node stays out of service. Next, run `nodemend explain n1 --evidence`.
              runbook_url: docs/runbook.md#a-repair-failed
      - {alertname: NodemendRepairFailed, eval_time: 90m, exp_alerts: *failed}
      - {alertname: NodemendRepairFailed, eval_time: 97m, exp_alerts: []}

  - name: a node that recovers soon after its failure leaves no alert behind
    interval: 1m
    input_series:
      - {values: 0x4 1x60, series: 'nodemend_repairs_total{pool="a", fault="F", action="reboot", outcome="failed"}'}
      - {values: _x5 1x2 stale, series: 'nodemend_node_failed{node="n1", pool="a", fault="F", action="reboot", cause="NotCured"}'}
    alert_rule_test:
      - {alertname: NodemendRepairFailed, eval_time: 9m, exp_alerts: []}
      - {alertname: NodemendRepairFailed, eval_time: 34m, exp_alerts: []}

  - name: one alert lasts through the steps of a repair, and ends with it
    interval: 1m
    input_series:
      - {values: 1 1 stale, series: 'nodemend_node_repair{node="n1", pool="a", fault="F", action="reboot", phase="Draining"}'}
      - {values: _ _ 1 1 stale, series: 'nodemend_node_repair{node="n1", pool="a", fault="F", action="reset", phase="Rebooting"}'}
      - {values: _x4 1 1, series: 'nodemend_node_repair{node="n1", pool="a", fault="F", action="reset", phase="Failed"}'}
    alert_rule_test:
      - alertname: NodemendNodeRepairing
        eval_time: 0m
        exp_alerts: &repairing
          - exp_labels: {severity: info, node: n1, pool: a, fault: F}
            exp_annotations:
              summary: "n1 in pool a is out of service for a repair (F)"
              description: "`nodemend explain n1` shows how far it has come."
              runbook_url: docs/runbook.md#a-node-is-being-repaired
      - {alertname: NodemendNodeRepairing, eval_time: 3m, exp_alerts: *repairing}
      - {alertname: NodemendNodeRepairing, eval_time: 4m, exp_alerts: []}

  - name: a blocked pool
    interval: 1m
    input_series:
      - {values: 1x20, series: 'nodemend_pool_blocked{pool="a"}'}
      - {values: 0x20, series: 'nodemend_pool_blocked{pool="b"}'}
    alert_rule_test:
      - {alertname: NodemendPoolBlocked, eval_time: 14m, exp_alerts: []}
      - alertname: NodemendPoolBlocked
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, pool: a}
            exp_annotations:
              summary: "A failed repair stops every reboot in pool a"
              runbook_url: docs/runbook.md#a-pool-is-blocked

  - name: a step that waits for an approval, and not one that runs
    interval: 1m
    input_series:
      - {values: _ _ 1x5, series: 'nodemend_node_repair{node="n1", pool="a", fault="F", action="reset", phase="AwaitingApproval"}'}
      - {values: 1x7, series: 'nodemend_node_repair{node="n2", pool="b", fault="F", action="reset", phase="Rebooting"}'}
    alert_rule_test:
      - {alertname: NodemendApprovalNeeded, eval_time: 1m, exp_alerts: []}
      - alertname: NodemendApprovalNeeded
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, node: n1, pool: a, fault: F, action: reset}
            exp_annotations:
              summary: "n1 waits for `nodemend approve n1` to go on to reset"
              description: "`nodemend explain n1` says why, and names any data that would be lost."
              runbook_url: docs/runbook.md#an-approval-is-needed

  - name: spent restarts
    interval: 1m
    input_series:
      - {values: 1x9, series: 'nodemend_node_waiting{node="n1", fault="F", reason="RestartsSpent"}'}
      - {values: 1x9, series: 'nodemend_node_waiting{node="n2", fault="F", reason="RestartPending"}'}
    alert_rule_test:
      - {alertname: NodemendRestartsSpent, eval_time: 4m, exp_alerts: []}
      - alertname: NodemendRestartsSpent
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, node: n1, fault: F}
            exp_annotations:
              summary: "Restarts did not heal F on n1"
              runbook_url: docs/runbook.md#restarts-are-spent

  - name: a spent budget
    interval: 1m
    input_series:
      - {values: 1x9, series: 'nodemend_node_waiting{node="n1", fault="F", reason="RebootLimitReached"}'}
      - {values: 1x9, series: 'nodemend_node_waiting{node="n2", fault="F", reason="Cooldown"}'}
    alert_rule_test:
      - {alertname: NodemendBudgetSpent, eval_time: 30s, exp_alerts: []}
      - alertname: NodemendBudgetSpent
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, node: n1, fault: F}
            exp_annotations:
              summary: "A daily limit keeps n1 from being rebooted for F"
              runbook_url: docs/runbook.md#a-daily-limit-is-reached

  - name: an open breaker
    interval: 1m
    input_series:
      - {values: 0 1x9, series: 'nodemend_breaker_open'}
    alert_rule_test:
      - {alertname: NodemendBreakerOpen, eval_time: 2m, exp_alerts: []}
      - alertname: NodemendBreakerOpen
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "So many nodes look faulty that none is rebooted"
              runbook_url: docs/runbook.md#the-breaker-is-open

  - name: a stuck repair, and not one repair after another
    interval: 1m
    input_series:
      - {values: 1x70, series: 'nodemend_repairs_in_progress{pool="a", phase="Draining"}'}
      - {values: 1x30 0 1x40, series: 'nodemend_repairs_in_progress{pool="b", phase="Draining"}'}
      - {values: 3x70, series: 'nodemend_repairs_in_progress{pool="wide", phase="Draining"}'}
      - {values: 0x20 1x20 2x30, series: 'nodemend_repairs_total{pool="wide", action="reboot"}'}
    alert_rule_test:
      - {alertname: NodemendRepairStuck, eval_time: 59m, exp_alerts: []}
      - alertname: NodemendRepairStuck
        eval_time: 1h
        exp_alerts:
          - exp_labels: {severity: warning, pool: a, phase: Draining}
            exp_annotations:
              summary: "A repair in pool a has been Draining for an hour"
              runbook_url: docs/runbook.md#a-repair-is-stuck

  - name: a fault that waits, whether or not its reason changes
    interval: 1m
    input_series:
      - {values: 1x19 stale, series: 'nodemend_node_waiting{node="n1", fault="F", reason="PoolBusy"}'}
      - {values: _x20 1x20, series: 'nodemend_node_waiting{node="n1", fault="F", reason="PoolBlocked"}'}
      - {values: 1x40, series: 'nodemend_node_waiting{node="n2", fault="F", reason="RestartsSpent"}'}
      - {values: 1x2 stale _x22 1x9, series: 'nodemend_node_waiting{node="n3", fault="F", reason="BelowThreshold"}'}
    alert_rule_test:
      - {alertname: NodemendFaultWaiting, eval_time: 29m, exp_alerts: []}
      - alertname: NodemendFaultWaiting
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, node: n1, fault: F, reason: PoolBlocked}
            exp_annotations:
              summary: "F on n1 has waited for 30 minutes, now as PoolBlocked"
              runbook_url: docs/runbook.md#a-fault-waits

  - name: a forgotten pause
    interval: 4m
    input_series:
      - {values: 1x200, series: 'nodemend_pauses{scope="pool"}'}
      - {values: 0x200, series: 'nodemend_pauses{scope="node"}'}
    alert_rule_test:
      - {alertname: NodemendPauseForgotten, eval_time: 11h59m, exp_alerts: []}
      - alertname: NodemendPauseForgotten
        eval_time: 12h
        exp_alerts:
          - exp_labels: {severity: warning, scope: pool}
            exp_annotations:
              summary: "A pool has been paused for 12 hours"
              runbook_url: docs/runbook.md#a-pause-was-forgotten

  - name: a bad policy on one replica
    interval: 1m
    input_series:
      - {values: 0x9, series: 'nodemend_config_valid{pod="a"}'}
      - {values: 1x9, series: 'nodemend_config_valid{pod="b"}'}
    alert_rule_test:
      - {alertname: NodemendPolicyInvalid, eval_time: 4m, exp_alerts: []}
      - alertname: NodemendPolicyInvalid
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "An edit of the policy was refused, and an earlier one is in force"
              runbook_url: docs/runbook.md#the-policy-is-refused

  - name: problems that last, on any replica, and not one that passes
    interval: 1m
    input_series:
      - {values: 2x9, series: 'nodemend_problems{pod="a", kind="request"}'}
      - {values: 0x9, series: 'nodemend_problems{pod="b", kind="request"}'}
      - {values: 1 1 1 0x6, series: 'nodemend_problems{pod="a", kind="watch"}'}
      - {values: 1x9, series: 'nodemend_problems{pod="a", kind="alertmanager"}'}
      - {values: 1x9, series: 'nodemend_problems{pod="a", kind="prometheus"}'}
    alert_rule_test:
      - {alertname: NodemendCannotReadOrWrite, eval_time: 4m, exp_alerts: []}
      - alertname: NodemendCannotReadOrWrite
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, kind: request}
            exp_annotations:
              summary: 'The controller has had a problem of the kind "request" for 5 minutes'
              runbook_url: docs/runbook.md#the-controller-cannot-read-or-write
      - {alertname: NodemendAlertmanagerUnreachable, eval_time: 4m, exp_alerts: []}
      - alertname: NodemendAlertmanagerUnreachable
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "The controller cannot ask one of its Alertmanagers for silences"
              runbook_url: docs/runbook.md#an-alertmanager-does-not-answer
      - alertname: NodemendPrometheusUnreachable
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The controller cannot ask Prometheus whether a fault is over
              runbook_url: docs/runbook.md#prometheus-does-not-answer

  - name: no leader, and not a change of leader
    interval: 1m
    input_series:
      - {values: 1x9 0x20, series: 'nodemend_leader{pod="a"}'}
      - {values: 0x9 1x4 stale, series: 'nodemend_leader{pod="b"}'}
    alert_rule_test:
      - {alertname: NodemendNoLeader, eval_time: 19m, exp_alerts: []}
      - alertname: NodemendNoLeader
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "No controller leads, so no node is rebooted"
              runbook_url: docs/runbook.md#no-controller-leads

  - name: missing agents, once there are any
    interval: 1m
    input_series:
      - {values: 2x60, series: 'nodemend_agents{state="missing"}'}
      - {values: 0x19 1x40, series: 'nodemend_agents{state="reporting"}'}
      - {values: 1x19 0x40, series: 'up{job="nodemend-agent", node="n1"}'}
      - {values: 0x60, series: 'up{job="other", node="n2"}'}
    alert_rule_test:
      - {alertname: NodemendAgentMissing, eval_time: 34m, exp_alerts: []}
      - alertname: NodemendAgentMissing
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "No agent runs on some nodes"
              runbook_url: docs/runbook.md#an-agent-is-missing
          - exp_labels: {severity: warning, node: n1}
            exp_annotations:
              summary: "No agent runs on n1"
              runbook_url: docs/runbook.md#an-agent-is-missing
