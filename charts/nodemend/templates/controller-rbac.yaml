{{- $name := include "nodemend.name" . }}
{{- $subjects := list (dict "kind" "ServiceAccount" "name" $name "namespace" .Release.Namespace) | toJson }}
{{- /* The methods of the steps beyond the reboot, for the cluster and for any pool. */}}
{{- $methods := list }}
{{- $policy := .Values.policy | default dict }}
{{- range $section := append ($policy.pools | default dict | values) $policy }}
{{- range $step := list "powerCycle" "reset" "replace" }}
{{- $methods = concat $methods ((get ($section | default dict) $step | default dict).methods | default list) }}
{{- end }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
{{ include "nodemend.metadata" (list . "") }}
  {{- with .Values.controller.serviceAccountAnnotations }}
  annotations: {{ toJson . }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "nodemend.clusterMetadata" (list . "") }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list]
  - apiGroups: [nodemend.io]
    resources: [nodehealths, noderepairs, repairpools]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [nodemend.io]
    resources: [repairclusters]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [nodemend.io]
    resources: [repairrequests]
    verbs: [get, list, watch, delete]
  - apiGroups: [nodemend.io]
    resources: [repairrequests/status]
    verbs: [patch]
  {{- if $methods }}
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [list]
  {{- end }}
  {{- if has "karpenter" $methods }}
  - apiGroups: [karpenter.sh]
    resources: [nodeclaims]
    verbs: [get, delete]
  {{- end }}
  {{- if has "clusterApi" $methods }}
  - apiGroups: [cluster.x-k8s.io]
    resources: [machines]
    verbs: [get, patch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
{{ include "nodemend.clusterMetadata" (list . "") }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects: {{ $subjects }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "nodemend.metadata" (list . "") }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [nodemend]
    verbs: [get, list, watch, update]
  # RBAC cannot limit a create to one name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  {{- if not .Values.token.existingSecret }}
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ $name }}-token]
    verbs: [get, patch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "nodemend.metadata" (list . "") }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects: {{ $subjects }}
---
# A Node has no namespace, so its Events go to `default`.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "nodemend.clusterMetadata" (list . "-events") }}
  namespace: default
rules:
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "nodemend.clusterMetadata" (list . "-events") }}
  namespace: default
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-events}
subjects: {{ $subjects }}
