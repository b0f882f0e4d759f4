# Turns the DCGM exporter's metrics into faults of NVIDIA GPUs. Use it with examples/policies/nvidia-gpu.yaml.
# docs/own-alerts.md has the reasoning. Vendors sort some XIDs differently, so edit the lists to suit yours.
groups:
  - name: nodemend-gpu-faults
    rules:
      # The gauge's value is the last XID. This makes it a label, and gives each series a `node`.
      - record: nodemend:gpu_xid:last
        expr: |
          count_values by (node, UUID) ("xid",
            DCGM_FI_DEV_XID_ERRORS{node!=""}
            or
            label_replace(
              label_replace(DCGM_FI_DEV_XID_ERRORS{node=""}, "node", "$1", "Hostname", "(.+)"),
              "node", "$1", "hostname", "(.+)"
            )
          )

      # The XID gauge may be absent until the first error, so the temperature shows that a GPU is being watched.
      - record: nodemend:gpu:watched
        expr: group by (UUID) (DCGM_FI_DEV_GPU_TEMP or DCGM_FI_DEV_XID_ERRORS)

      # The gauge keeps its value after a GPU has recovered, so an XID counts only if the GPU was seen without it in the
      # last hour. While nodemend has the node marked, such an XID counts until its GPU is seen without it, because
      # neither time nor a GPU that has vanished is a recovery.
      - record: nodemend:gpu_xid:current
        expr: |
          nodemend:gpu_xid:last
          and (
            count_over_time(nodemend:gpu_xid:last[1h]) < on (UUID) group_left () count_over_time(nodemend:gpu:watched[1h])
          )
          or (
            last_over_time(nodemend:gpu_xid:current[75s])
            and on (node) last_over_time(kube_node_spec_taint{key="nodemend.io/repairing"}[75s])
            and (nodemend:gpu_xid:last or (last_over_time(nodemend:gpu_xid:current[75s]) unless on (UUID) nodemend:gpu:watched))
          )

      - alert: GpuNeedsReboot
        expr: group by (node) (last_over_time(nodemend:gpu_xid:current{xid=~"79|151"}[75s]))
        labels: {nodemend: fault, fault: GpuNeedsReboot}
        annotations:
          summary: A GPU of {{ $labels.node }} has had an XID that only a reboot cures

      - alert: GpuNeedsReset
        expr: |
          group by (node) (last_over_time(
            nodemend:gpu_xid:current{xid=~"46|48|62|64|74|95|109|110|119|120|136|140|143|155|156|158"}[75s]
          ))
        labels: {nodemend: fault, fault: GpuNeedsReset}
        annotations:
          summary: A GPU of {{ $labels.node }} has had an XID that a reset or a reboot cures

      # No reboot cures these, so their age does not matter.
      - alert: GpuNeedsReplacing
        expr: |
          group by (node) (
            last_over_time(nodemend:gpu_xid:last{xid=~"54|142"}[75s])
            or DCGM_FI_DEV_ROW_REMAP_FAILURE{node!=""} > 0
            or label_replace(
              label_replace(DCGM_FI_DEV_ROW_REMAP_FAILURE{node=""} > 0, "node", "$1", "Hostname", "(.+)"),
              "node", "$1", "hostname", "(.+)"
            )
          )
        labels: {nodemend: fault, fault: GpuNeedsReplacing}
        annotations:
          summary: A GPU of {{ $labels.node }} is damaged

      # Only the kernel's line says how bad these are.
      - alert: GpuNeedsInspection
        expr: group by (node) (last_over_time(nodemend:gpu_xid:current{xid=~"14[4-9]|150|154"}[75s]))
        labels: {nodemend: fault, fault: GpuNeedsInspection}
        annotations:
          summary: A GPU of {{ $labels.node }} has had an XID whose line in the kernel's log names the cure
