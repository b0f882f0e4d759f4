# Alerts about nodemend itself, for people. None has the label nodemend="fault", so none is routed to its webhook.
groups:
  - name: nodemend
    interval: 30s
    rules:
      # It has neither the step nor the phase as a label, so that it fires once for each repair. Its resolve tells of the end.
      - alert: NodemendNodeRepairing
        expr: max by (node, pool, fault) (nodemend_node_repair{phase=~"Draining|Rebooting|Verifying|AwaitingApproval"}) == 1
        labels: {severity: info}
        annotations:
          summary: '{{ $labels.node }} in pool {{ $labels.pool }} is out of service for a repair ({{ $labels.fault }})'
          description: '`nodemend explain {{ $labels.node }}` shows how far it has come.'
          runbook_url: docs/runbook.md#a-node-is-being-repaired

      # It fires for as long as the node stays marked. A failure that leaves no node behind, as a replacement can, shows
      # only in the counter.
      - alert: NodemendRepairFailed
        expr: |
          max by (node, pool, fault, action, cause) (nodemend_node_failed) == 1
          or (
            sum by (pool, fault) (increase(nodemend_repairs_total{action=~"reboot|power_cycle|reset|replace", outcome="failed"}[30m])) > 0
            unless on (pool, fault) count_over_time(nodemend_node_failed[30m])
          )
        labels: {severity: warning}
        annotations:
          summary: The repair of {{ or $labels.node "a node" }} in pool {{ $labels.pool }} has failed ({{ $labels.fault }})
          description: >-
            {{ $step := reReplaceAll "_" " " (or $labels.action "") -}}
            {{ if eq $labels.cause "NotCured" }}The {{ $step }} did not cure it.
            {{- else if eq $labels.cause "NotBack" }}The {{ $step }} was accepted, but no machine has come back.
            {{- else if eq $labels.cause "MethodFailed" }}The {{ $step }} was refused or has failed, so check the method and its credentials.
            {{- else if eq $labels.cause "StepUnfinished" }}The {{ $step }} has not finished. It may still be running, or the machine may be off.
            {{- else if eq $labels.cause "DrainFailed" }}Its pods did not leave in time.
            {{- else if eq $labels.cause "HookFailed" }}A hook did not pass.
            {{- else if eq $labels.cause "Unconfirmed" }}The node looks well, but the monitoring cannot confirm that.
            {{- else if eq $labels.cause "CalledOff" }}It is not cured, and its next step was called off.
            {{- else }}Its record says why.
            {{- end }}
            {{ if $labels.node }}The node stays out of service. Next, run `nodemend explain {{ $labels.node }} --evidence`.
            {{- else }}Next, run `kubectl get noderepairs`.{{ end }}
          runbook_url: docs/runbook.md#a-repair-failed

      - alert: NodemendPoolBlocked
        expr: max by (pool) (nodemend_pool_blocked) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A failed repair stops every reboot in pool {{ $labels.pool }}
          runbook_url: docs/runbook.md#a-pool-is-blocked

      - alert: NodemendApprovalNeeded
        expr: max by (node, pool, fault, action) (nodemend_node_repair{phase="AwaitingApproval"}) == 1
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.node }} waits for `nodemend approve {{ $labels.node }}` to go on to {{ $labels.action }}'
          description: '`nodemend explain {{ $labels.node }}` says why, and names any data that would be lost.'
          runbook_url: docs/runbook.md#an-approval-is-needed

      - alert: NodemendRestartsSpent
        expr: max by (node, fault) (nodemend_node_waiting{reason="RestartsSpent"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Restarts did not heal {{ $labels.fault }} on {{ $labels.node }}
          runbook_url: docs/runbook.md#restarts-are-spent

      - alert: NodemendBudgetSpent
        expr: max by (node, fault) (nodemend_node_waiting{reason="RebootLimitReached"}) == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: A daily limit keeps {{ $labels.node }} from being rebooted for {{ $labels.fault }}
          runbook_url: docs/runbook.md#a-daily-limit-is-reached

      - alert: NodemendBreakerOpen
        expr: max(nodemend_breaker_open) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: So many nodes look faulty that none is rebooted
          runbook_url: docs/runbook.md#the-breaker-is-open

      # A pool that is rebooted several nodes at a time may always have one in each phase.
      - alert: NodemendRepairStuck
        expr: |
          max by (pool, phase) (nodemend_repairs_in_progress) > 0
          unless on (pool) (sum by (pool) (increase(nodemend_repairs_total{action!="restart"}[5m])) > 0)
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: A repair in pool {{ $labels.pool }} has been {{ $labels.phase }} for an hour
          runbook_url: docs/runbook.md#a-repair-is-stuck

      # A `for` would start again each time that the reason changes. Two reasons have alerts of their own.
      - alert: NodemendFaultWaiting
        expr: |
          max by (node, fault, reason) (nodemend_node_waiting{reason!~"RestartsSpent|RebootLimitReached"})
          and on (node, fault) (count by (node, fault) (nodemend_node_waiting offset 30m))
          and on (node, fault) (count by (node, fault) (nodemend_node_waiting offset 15m))
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.fault }} on {{ $labels.node }} has waited for 30 minutes, now as {{ $labels.reason }}'
          runbook_url: docs/runbook.md#a-fault-waits

      - alert: NodemendPauseForgotten
        expr: max by (scope) (nodemend_pauses) > 0
        for: 12h
        labels: {severity: warning}
        annotations:
          summary: A {{ $labels.scope }} has been paused for 12 hours
          runbook_url: docs/runbook.md#a-pause-was-forgotten

      - alert: NodemendPolicyInvalid
        expr: min(nodemend_config_valid) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: An edit of the policy was refused, and an earlier one is in force
          runbook_url: docs/runbook.md#the-policy-is-refused

      - alert: NodemendCannotReadOrWrite
        expr: max by (kind) (nodemend_problems{kind!~"alertmanager|prometheus"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The controller has had a problem of the kind "{{ $labels.kind }}" for 5 minutes
          runbook_url: docs/runbook.md#the-controller-cannot-read-or-write

      - alert: NodemendAlertmanagerUnreachable
        expr: max(nodemend_problems{kind="alertmanager"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The controller cannot ask one of its Alertmanagers for silences
          runbook_url: docs/runbook.md#an-alertmanager-does-not-answer

      - alert: NodemendPrometheusUnreachable
        expr: max(nodemend_problems{kind="prometheus"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The controller cannot ask Prometheus whether a fault is over
          runbook_url: docs/runbook.md#prometheus-does-not-answer

      - alert: NodemendNoLeader
        expr: absent(nodemend_leader == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No controller leads, so no node is rebooted
          runbook_url: docs/runbook.md#no-controller-leads

      # A cluster with no agent at all has chosen that. One that dies after reporting shows only in its scrape.
      - alert: NodemendAgentMissing
        expr: |
          max(nodemend_agents{state="missing"}) > 0 and on () max(nodemend_agents{state="reporting"}) > 0
          or max by (node) (up{job="nodemend-agent"}) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: No agent runs on {{ or $labels.node "some nodes" }}
          runbook_url: docs/runbook.md#an-agent-is-missing
