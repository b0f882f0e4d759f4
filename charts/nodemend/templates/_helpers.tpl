{{- define "nodemend.name" -}}
{{ ternary .Release.Name (printf "%s-nodemend" .Release.Name) (contains "nodemend" .Release.Name) | trunc 52 | trimSuffix "-" }}
{{- end }}

{{- define "nodemend.selector" -}}
app.kubernetes.io/name: nodemend
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "nodemend.labels" -}}
{{ include "nodemend.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Takes the root context and a suffix for the name. */}}
{{- define "nodemend.clusterMetadata" -}}
{{- $root := first . -}}
metadata:
  name: {{ include "nodemend.name" $root }}{{ last . }}
  labels:
    {{- include "nodemend.labels" $root | nindent 4 }}
{{- end }}

{{- define "nodemend.metadata" -}}
{{ include "nodemend.clusterMetadata" . }}
  namespace: {{ (first .).Release.Namespace | quote }}
{{- end }}

{{- define "nodemend.monitoringMetadata" -}}
{{- $root := first . -}}
{{- $labels := deepCopy $root.Values.monitoring.labels -}}
{{- with $root.Values.monitoring.release }}{{ $_ := set $labels "release" . }}{{ end -}}
metadata:
  name: {{ include "nodemend.name" $root }}{{ last . }}
  namespace: {{ $root.Release.Namespace | quote }}
  labels:
    {{- merge $labels (include "nodemend.labels" $root | fromYaml) | toYaml | nindent 4 }}
{{- end }}

{{- define "nodemend.image" -}}
{{- $image := .Values.image -}}
{{- $name := list $image.registry $image.repository | compact | join "/" -}}
{{- $version := ternary (printf ":%s" ($image.tag | default .Chart.AppVersion)) (printf "@%s" $image.digest) (empty $image.digest) -}}
image: {{ print $name $version | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
{{- end }}

{{/* Takes the root context and the values of the controller or the agent. */}}
{{- define "nodemend.placement" -}}
{{- $values := last . -}}
priorityClassName: {{ $values.priorityClassName | quote }}
nodeSelector: {{ merge (deepCopy $values.nodeSelector) (dict "kubernetes.io/os" "linux") | toJson }}
enableServiceLinks: false
{{- with $values.affinity }}
affinity: {{ toJson . }}
{{- end }}
{{- with (first .).Values.image.pullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- end }}

{{/* Takes the root context and `controller` or `agent`. */}}
{{- define "nodemend.podMetadata" -}}
{{- $values := get (first .).Values (last .) -}}
metadata:
  labels:
    {{- include "nodemend.selector" (first .) | nindent 4 }}
    app.kubernetes.io/component: {{ last . }}
    {{- with $values.podLabels }}{{ toYaml . | nindent 4 }}{{ end }}
  {{- with $values.podAnnotations }}
  annotations: {{ toJson . }}
  {{- end }}
{{- end }}

{{- define "nodemend.tokenSecret" -}}
{{ .Values.token.existingSecret | default (printf "%s-token" (include "nodemend.name" .)) }}
{{- end }}

{{- define "nodemend.scheme" -}}
{{ if .Values.tls.existingSecret }}https{{ else }}http{{ end }}
{{- end }}

{{- define "nodemend.host" -}}
{{ include "nodemend.name" . }}.{{ .Release.Namespace }}.svc
{{- end }}

{{- define "nodemend.webhookUrl" -}}
{{ include "nodemend.scheme" . }}://{{ include "nodemend.host" . }}:8080/webhook
{{- end }}

{{- define "nodemend.tlsConfig" -}}
{{ dict "serverName" (include "nodemend.host" .) "ca" (dict "secret" (dict "name" .Values.tls.existingSecret "key" "ca.crt")) | toJson }}
{{- end }}

{{/* Helm would merge a default in values.yaml with the user's value, and `privileged` would survive. */}}
{{- define "nodemend.agentSecurityContext" -}}
{{- $context := dict "runAsUser" 0 "runAsGroup" 0 "readOnlyRootFilesystem" true -}}
{{- range $key, $value := .Values.agent.securityContext | default (dict "privileged" true) -}}
{{- $_ := set $context $key $value -}}
{{- end -}}
{{ toJson $context }}
{{- end }}
