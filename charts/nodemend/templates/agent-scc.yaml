{{- if and .Values.agent.enabled .Values.agent.openshiftScc }}
{{- $name := printf "%s-agent" (include "nodemend.name" .) }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "nodemend.metadata" (list . "-agent-scc") }}
rules:
  - apiGroups: [security.openshift.io]
    resources: [securitycontextconstraints]
    resourceNames: [{{ quote .Values.agent.openshiftScc }}]
    verbs: [use]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "nodemend.metadata" (list . "-agent-scc") }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-scc}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}
{{- end }}
