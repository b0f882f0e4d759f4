# Which XID gives which alert, and for how long.
rule_files: [../gpu-faults.yaml]
evaluation_interval: 1m

tests:
  - name: each XID is sorted by its cure, under each spelling of the node's label
    interval: 1m
    input_series:
      - {values: 0 79, series: 'DCGM_FI_DEV_XID_ERRORS{UUID="GPU-1", gpu="0", Hostname="off-the-bus", instance="10.1.0.5:9400"}'}
      - {values: 0 119, series: 'DCGM_FI_DEV_XID_ERRORS{UUID="GPU-2", gpu="0", hostname="gsp-timeout"}'}
      - {values: 0 54, series: 'DCGM_FI_DEV_XID_ERRORS{UUID="GPU-3", gpu="0", node="no-power", Hostname="exporter-pod"}'}
      - {values: 0 154, series: 'DCGM_FI_DEV_XID_ERRORS{UUID="GPU-4", gpu="0", Hostname="see-the-log"}'}
      - {values: 0 13, series: 'DCGM_FI_DEV_XID_ERRORS{UUID="GPU-5", gpu="0", Hostname="bad-program"}'}
      - {values: 0 63, series: 'DCGM_FI_DEV_XID_ERRORS{UUID="GPU-6", gpu="1", Hostname="bad-program"}'}
      - {values: 0 1, series: 'DCGM_FI_DEV_ROW_REMAP_FAILURE{UUID="GPU-7", gpu="0", Hostname="no-spare-rows"}'}
      - {values: 40 40, series: 'DCGM_FI_DEV_GPU_TEMP{UUID="GPU-8", gpu="0", Hostname="gauge-was-absent"}'}
      - {values: _ 48, series: 'DCGM_FI_DEV_XID_ERRORS{UUID="GPU-8", gpu="0", Hostname="gauge-was-absent", err_code="48"}'}
    promql_expr_test:
      - expr: group by (fault, node) (ALERTS{nodemend="fault"})
        eval_time: 1m
        exp_samples:
          - {value: 1, labels: '{fault="GpuNeedsReboot", node="off-the-bus"}'}
          - {value: 1, labels: '{fault="GpuNeedsReset", node="gsp-timeout"}'}
          - {value: 1, labels: '{fault="GpuNeedsReset", node="gauge-was-absent"}'}
          - {value: 1, labels: '{fault="GpuNeedsReplacing", node="no-power"}'}
          - {value: 1, labels: '{fault="GpuNeedsReplacing", node="no-spare-rows"}'}
          - {value: 1, labels: '{fault="GpuNeedsInspection", node="see-the-log"}'}

  - name: a gauge that sticks counts for an hour, unless nodemend has marked its node
    interval: 1m
    input_series:
      - {values: 79x120, series: 'DCGM_FI_DEV_XID_ERRORS{UUID="GPU-1", Hostname="stuck-from-the-start"}'}
      - {values: 0 79x119, series: 'DCGM_FI_DEV_XID_ERRORS{UUID="GPU-2", Hostname="sticks"}'}
      - {values: 0 79x119, series: 'DCGM_FI_DEV_XID_ERRORS{UUID="GPU-3", Hostname="marked"}'}
      - {values: 0 79x9 stale _x3 0x105, series: 'DCGM_FI_DEV_XID_ERRORS{UUID="GPU-4", Hostname="rebooted"}'}
      - {values: 48x89 79x30, series: 'DCGM_FI_DEV_XID_ERRORS{UUID="GPU-5", Hostname="another-xid"}'}
      - {values: 0 79x9 stale, series: 'DCGM_FI_DEV_XID_ERRORS{UUID="GPU-6", Hostname="vanished"}'}
      - {values: _x5 1x115, series: 'kube_node_spec_taint{node="vanished", key="nodemend.io/repairing"}'}
      - {values: _x5 1x115, series: 'kube_node_spec_taint{node="stuck-from-the-start", key="nodemend.io/repairing"}'}
      - {values: _x5 1x115, series: 'kube_node_spec_taint{node="marked", key="nodemend.io/repairing"}'}
      - {values: _x5 1x115, series: 'kube_node_spec_taint{node="rebooted", key="nodemend.io/repairing"}'}
    promql_expr_test:
      - expr: group by (node) (ALERTS)
        eval_time: 30m
        exp_samples:
          - {value: 1, labels: '{node="sticks"}'}
          - {value: 1, labels: '{node="marked"}'}
          - {value: 1, labels: '{node="vanished"}'}
      - expr: group by (node) (ALERTS)
        eval_time: 100m
        exp_samples:
          - {value: 1, labels: '{node="marked"}'}
          - {value: 1, labels: '{node="vanished"}'}
          - {value: 1, labels: '{node="another-xid"}'}
