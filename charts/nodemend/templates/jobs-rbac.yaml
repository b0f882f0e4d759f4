{{- $name := include "nodemend.name" . }}
{{- range $namespace := (.Values.jobs).namespaces | default list | uniq }}
{{- if eq $namespace $.Release.Namespace }}
{{- fail (printf "jobs.namespaces: %s is nodemend's own namespace, where a Job could run as the privileged agent; use another" $namespace) }}
{{- end }}
{{- if eq $namespace "kube-system" }}
{{- fail "jobs.namespaces: a Job in kube-system could run as an account that controls the whole cluster; use another" }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "nodemend.clusterMetadata" (list $ "-jobs") }}
  namespace: {{ quote $namespace }}
rules:
  - apiGroups: [batch]
    resources: [cronjobs]
    verbs: [get]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get, create, delete]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "nodemend.clusterMetadata" (list $ "-jobs") }}
  namespace: {{ quote $namespace }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-jobs}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote $.Release.Namespace }}}
{{- end }}
