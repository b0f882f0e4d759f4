{{- $used := list .Values.controller.priorityClassName (ternary .Values.agent.priorityClassName "" .Values.agent.enabled) }}
{{- $critical := list }}
{{- range list "system-cluster-critical" "system-node-critical" }}
{{- if has . $used }}{{ $critical = append $critical . }}{{ end }}
{{- end }}
{{- if and .Values.criticalPodsQuota $critical }}
# GKE asks only that a quota with this scope exists. With no `hard`, it caps no fleet,
# and no pod has to wait for the controller manager to fill in the quota's status.
apiVersion: v1
kind: ResourceQuota
{{ include "nodemend.metadata" (list . "-critical") }}
spec:
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: {{ toJson $critical }}}
{{- end }}
