{{- if or .Values.monitoring.release .Values.monitoring.enabled }}
{{- $groups := list }}
{{- range $path, $_ := .Files.Glob "files/rules/*.yaml" }}
{{- if or $.Values.monitoring.gpuRules (ne (base $path) "gpu-faults.yaml") }}
{{- $groups = concat $groups ($.Files.Get $path | replace "runbook_url: docs/runbook.md" (print "runbook_url: " $.Values.monitoring.runbookUrl) | fromYaml).groups }}
{{- end }}
{{- end }}
{{- $unknown := .Values.monitoring.disabledRules }}
{{- range $group := $groups }}
{{- $kept := list }}
{{- range $rule := $group.rules }}
{{- $unknown = without $unknown $rule.alert }}
{{- if not (has $rule.alert $.Values.monitoring.disabledRules) }}
{{- $kept = append $kept $rule }}
{{- end }}
{{- end }}
{{- $_ := set $group "rules" $kept }}
{{- end }}
{{- if $unknown }}
{{- fail (printf "monitoring.disabledRules: no installed alert is named %s" (join ", " $unknown)) }}
{{- end }}
{{- with deepCopy .Values.monitoring.extraRules }}
{{- range $rule := . }}
{{- if $rule.alert }}
{{- $_ := set $rule "labels" (merge (dict "nodemend" "fault") ($rule.labels | default dict)) }}
{{- end }}
{{- end }}
{{- $groups = append $groups (dict "name" "nodemend-extra-rules" "rules" .) }}
{{- end }}
{{- /* The operator lets an AlertmanagerConfig match only alerts that carry its own namespace. */}}
{{- range $group := $groups }}
{{- $_ := set $group "interval" ($group.interval | default "10s") }}
{{- range $rule := $group.rules }}
{{- if $rule.alert }}
{{- $_ := set $rule "labels" (merge (dict "namespace" $.Release.Namespace) ($rule.labels | default dict)) }}
{{- end }}
{{- end }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "nodemend.monitoringMetadata" (list . "") }}
spec:
  groups:
    {{- toYaml $groups | nindent 4 }}
---
apiVersion: monitoring.coreos.com/v1alpha1
kind: AlertmanagerConfig
{{ include "nodemend.monitoringMetadata" (list . "") }}
spec:
  route:
    {{- $fault := dict "name" "nodemend" "matchType" "=" "value" "fault" }}
    {{- with .Values.monitoring.extraMatchers }}
    # A route's matchers must all hold, so each gets a route of its own.
    receiver: unmatched
    routes:
      {{- range $matcher := prepend . $fault }}
      - receiver: nodemend
        matchers: [{{ merge (deepCopy $matcher) (dict "matchType" "=") | toJson }}]
      {{- end }}
    {{- else }}
    receiver: nodemend
    matchers: [{{ toJson $fault }}]
    {{- end }}
    groupBy: [fault]
    groupWait: 1s
    groupInterval: 10s
    repeatInterval: 30s
  receivers:
    - name: nodemend
      webhookConfigs:
        - url: {{ include "nodemend.webhookUrl" . }}
          sendResolved: true
          httpConfig:
            {{- if .Values.tls.existingSecret }}
            tlsConfig: {{ include "nodemend.tlsConfig" . }}
            {{- end }}
            authorization:
              type: Bearer
              credentials: {name: {{ include "nodemend.tokenSecret" . | quote }}, key: token}
    {{- if .Values.monitoring.extraMatchers }}
    - name: unmatched
    {{- end }}
---
# No `node` label is added here: in the controller's metrics it names the node that waits.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
{{ include "nodemend.monitoringMetadata" (list . "") }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "nodemend.selector" . | nindent 6 }}
      app.kubernetes.io/component: controller
  podMetricsEndpoints:
    - port: http
      {{- if .Values.tls.existingSecret }}
      scheme: https
      tlsConfig: {{ include "nodemend.tlsConfig" . }}
      {{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
{{ include "nodemend.monitoringMetadata" (list . "-dashboard") }}
    grafana_dashboard: "1"
data:
  nodemend.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
{{- if .Values.agent.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
{{ include "nodemend.monitoringMetadata" (list . "-agent") }}
spec:
  selector:
    matchLabels:
      {{- include "nodemend.selector" . | nindent 6 }}
      app.kubernetes.io/component: agent
  podMetricsEndpoints:
    - port: http
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
        - {action: replace, targetLabel: job, replacement: nodemend-agent}
{{- end }}
{{- with .Values.monitoring.npd }}
{{- if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
{{ include "nodemend.monitoringMetadata" (list $ "-npd") }}
spec:
  namespaceSelector:
    matchNames: [{{ quote .namespace }}]
  selector:
    matchLabels: {{ .podLabels | default (dict "app" "node-problem-detector") | toJson }}
  podMetricsEndpoints:
    # NPD's stock manifest declares no port, so the address is put together here.
    - interval: 10s
      relabelings:
        - {action: keep, sourceLabels: [__meta_kubernetes_pod_ip], regex: .+}
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_ip], targetLabel: __address__, replacement: "$1:{{ .port }}"}
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_ip], regex: "(.*:.*)", targetLabel: __address__, replacement: "[$1]:{{ .port }}"}
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
{{- end }}
{{- end }}
{{- end }}
