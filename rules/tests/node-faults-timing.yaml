# When alerts start and end. A failed scrape leaves a staleness marker (`stale`); a series that
# ends while Prometheus is down leaves none (`_`). `count(ALERTS) or vector(0)` counts what fires.
rule_files: [../node-faults.yaml]
evaluation_interval: 1s

tests:
  - name: a blip lasts one scrape
    interval: 1s
    input_series:
      - series: problem_gauge{node="a", pod="npd-1", type="KubeletUnhealthy"}
        values: 0 1 0
    promql_expr_test:
      - {eval_time: 0s, expr: count(ALERTS) or vector(0), exp_samples: [{value: 0}]}
      - {eval_time: 1s, expr: count(ALERTS) or vector(0), exp_samples: [{value: 1}]}
      - {eval_time: 2s, expr: count(ALERTS) or vector(0), exp_samples: [{value: 0}]}

  - name: a missed scrape resolves nothing and a healthy one does, at 1s
    interval: 1s
    input_series:
      - series: problem_gauge{node="a", pod="npd-1", type="KubeletUnhealthy"}
        values: 1 stale 1 0 stale
    promql_expr_test:
      - {eval_time: 1s, expr: count(ALERTS) or vector(0), exp_samples: [{value: 1}]}
      - {eval_time: 2s, expr: count(ALERTS) or vector(0), exp_samples: [{value: 1}]}
      - {eval_time: 3s, expr: count(ALERTS) or vector(0), exp_samples: [{value: 0}]}
      - {eval_time: 4s, expr: count(ALERTS) or vector(0), exp_samples: [{value: 0}]}

  - name: a missed scrape resolves nothing and a healthy one does, at 30s
    interval: 30s
    input_series:
      - series: problem_gauge{node="a", pod="npd-1", type="KubeletUnhealthy"}
        values: 1 stale 1 0 stale
    promql_expr_test:
      - {eval_time: 30s, expr: count(ALERTS) or vector(0), exp_samples: [{value: 1}]}
      - {eval_time: 59s, expr: count(ALERTS) or vector(0), exp_samples: [{value: 1}]}
      - {eval_time: 89s, expr: count(ALERTS) or vector(0), exp_samples: [{value: 1}]}
      - {eval_time: 90s, expr: count(ALERTS) or vector(0), exp_samples: [{value: 0}]}
      - {eval_time: 120s, expr: count(ALERTS) or vector(0), exp_samples: [{value: 0}]}

  - name: a missed scrape with no marker resolves nothing
    interval: 30s
    input_series:
      - series: problem_gauge{node="a", pod="npd-1", type="KubeletUnhealthy"}
        values: 1 _ 1
    promql_expr_test:
      - {eval_time: 59s, expr: count(ALERTS) or vector(0), exp_samples: [{value: 1}]}

  - name: an exporter that stays away resolves
    interval: 10s
    input_series:
      - series: problem_gauge{node="a", pod="npd-1", type="KubeletUnhealthy"}
        values: 1 stale
    promql_expr_test:
      - {eval_time: 80s, expr: count(ALERTS) or vector(0), exp_samples: [{value: 1}]}
      - {eval_time: 90s, expr: count(ALERTS) or vector(0), exp_samples: [{value: 0}]}

  - name: an exporter that vanishes with no marker resolves
    interval: 10s
    input_series:
      - series: problem_gauge{node="a", pod="npd-1", type="KubeletUnhealthy"}
        values: 1
    promql_expr_test:
      - {eval_time: 115s, expr: count(ALERTS) or vector(0), exp_samples: [{value: 1}]}
      - {eval_time: 125s, expr: count(ALERTS) or vector(0), exp_samples: [{value: 0}]}

  - name: a change of reason keeps one alert
    interval: 10s
    input_series:
      - series: problem_gauge{node="a", pod="npd-1", type="KubeletUnhealthy", reason="A"}
        values: 1 0
      - series: problem_gauge{node="a", pod="npd-1", type="KubeletUnhealthy", reason="B"}
        values: 0 1
    promql_expr_test:
      - {eval_time: 0s, expr: count(ALERTS) or vector(0), exp_samples: [{value: 1}]}
      - {eval_time: 10s, expr: count(ALERTS) or vector(0), exp_samples: [{value: 1}]}

  - name: a new pod's healthy sample beats the old pod's
    interval: 10s
    input_series:
      - series: problem_gauge{node="a", pod="npd-1", type="KubeletUnhealthy"}
        values: 1
      - series: problem_gauge{node="a", pod="npd-2", type="KubeletUnhealthy"}
        values: _ 0
    promql_expr_test:
      - {eval_time: 9s, expr: count(ALERTS) or vector(0), exp_samples: [{value: 1}]}
      - {eval_time: 10s, expr: count(ALERTS) or vector(0), exp_samples: [{value: 0}]}

  - name: a new pod's missed scrape does not revive the old pod's fault
    interval: 10s
    input_series:
      - series: problem_gauge{node="a", pod="npd-1", type="KubeletUnhealthy"}
        values: 1 stale
      - series: problem_gauge{node="a", pod="npd-2", type="KubeletUnhealthy"}
        values: _ _ 0 stale
    promql_expr_test:
      - {eval_time: 19s, expr: count(ALERTS) or vector(0), exp_samples: [{value: 1}]}
      - {eval_time: 20s, expr: count(ALERTS) or vector(0), exp_samples: [{value: 0}]}
      - {eval_time: 30s, expr: count(ALERTS) or vector(0), exp_samples: [{value: 0}]}

  - name: a fault outlives its NPD pod as one alert
    interval: 10s
    input_series:
      - series: problem_gauge{node="a", pod="npd-1", type="KubeletUnhealthy"}
        values: 1 stale
      - series: problem_gauge{node="a", pod="npd-2", type="KubeletUnhealthy"}
        values: _ _ _ 1
    promql_expr_test:
      - {eval_time: 29s, expr: count(ALERTS) or vector(0), exp_samples: [{value: 1}]}
      - {eval_time: 30s, expr: count(ALERTS) or vector(0), exp_samples: [{value: 1}]}

  - name: one healthy check does not hide another that fails
    interval: 10s
    input_series:
      - series: problem_gauge{node="a", pod="npd-1", type="KubeletUnhealthy"}
        values: 1
      - series: problem_gauge{node="a", pod="cce-1", type="KubeletProblem"}
        values: _ 0
    promql_expr_test:
      - {eval_time: 10s, expr: count(ALERTS) or vector(0), exp_samples: [{value: 1}]}

  - name: a stalled PLEG survives a missed scrape and ends with a relist
    interval: 30s
    input_series:
      - series: kubelet_pleg_last_seen_seconds{node="a", instance="a:10250"}
        values: 30x8 stale 30 329
    promql_expr_test:
      - {eval_time: 239s, expr: count(ALERTS) or vector(0), exp_samples: [{value: 0}]}
      - {eval_time: 240s, expr: count(ALERTS) or vector(0), exp_samples: [{value: 1}]}
      - {eval_time: 299s, expr: count(ALERTS) or vector(0), exp_samples: [{value: 1}]}
      - {eval_time: 329s, expr: count(ALERTS) or vector(0), exp_samples: [{value: 1}]}
      - {eval_time: 330s, expr: count(ALERTS) or vector(0), exp_samples: [{value: 0}]}

  - name: a kubelet that dies is no PLEG fault
    interval: 10s
    input_series:
      - series: kubelet_pleg_last_seen_seconds{node="a", instance="a:10250"}
        values: 1+10x3 stale
    promql_expr_test:
      - {eval_time: 400s, expr: 'count_over_time(ALERTS[1h])', exp_samples: []}

  - name: a kubelet that dies with no marker is no PLEG fault, however near the threshold
    interval: 10s
    input_series:
      - series: kubelet_pleg_last_seen_seconds{node="a", instance="a:10250"}
        values: 10x18
    promql_expr_test:
      - {eval_time: 400s, expr: 'count_over_time(ALERTS[1h])', exp_samples: []}

  - name: a PLEG that has not run yet is no fault
    interval: 10s
    input_series:
      - series: kubelet_pleg_last_seen_seconds{node="a", instance="a:10250"}
        values: 0x30
    promql_expr_test:
      - {eval_time: 300s, expr: 'count_over_time(ALERTS[1h])', exp_samples: []}

  - name: a slow node clock is no PLEG fault
    interval: 10s
    input_series:
      - series: kubelet_pleg_last_seen_seconds{node="a", instance="a:10250"}
        values: _x39 1+10x20
    promql_expr_test:
      - {eval_time: 420s, expr: count(ALERTS) or vector(0), exp_samples: [{value: 0}]}
      - {eval_time: 580s, expr: count(ALERTS) or vector(0), exp_samples: [{value: 0}]}

  - name: a kubelet's new address ends the old one's PLEG fault
    interval: 10s
    input_series:
      - series: kubelet_pleg_last_seen_seconds{node="a", instance="a:10250"}
        values: 10x20
      - series: kubelet_pleg_last_seen_seconds{node="a", instance="b:10250"}
        values: _x21 209
    promql_expr_test:
      - {eval_time: 209s, expr: count(ALERTS) or vector(0), exp_samples: [{value: 1}]}
      - {eval_time: 210s, expr: count(ALERTS) or vector(0), exp_samples: [{value: 0}]}
