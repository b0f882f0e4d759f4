apiVersion: v1
kind: ConfigMap
{{ include "nodemend.metadata" (list . "-policy") }}
data:
  policy.yaml: |
    {{- .Values.policy | default dict | toYaml | nindent 4 }}
