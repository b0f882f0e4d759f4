{{- if .Values.agent.enabled }}
{{- $controller := include "nodemend.name" . }}
{{- $name := printf "%s-agent" $controller }}
apiVersion: v1
kind: ServiceAccount
{{ include "nodemend.metadata" (list . "-agent") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "nodemend.clusterMetadata" (list . "-agent") }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch]
  - apiGroups: [nodemend.io]
    resources: [repairpools, repairclusters]
    verbs: [get, list, watch]
  - apiGroups: [nodemend.io]
    resources: [nodehealths]
    verbs: [get, list, watch, create]
  - apiGroups: [nodemend.io]
    resources: [nodehealths/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
{{ include "nodemend.clusterMetadata" (list . "-agent") }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}
---
# All agents share one service account. What tells them apart is the node's name in a pod's token.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "nodemend.clusterMetadata" (list . "-agent") }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [nodemend.io]
        apiVersions: ["*"]
        resources: [nodehealths, nodehealths/status]
        operations: [CREATE, UPDATE]
  matchConditions:
    - name: agent
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ $name }}'
  validations:
    - expression: >-
        request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([]) == [object.metadata.name]
      message: an agent may write only the record of the node that its pod runs on
      reason: Forbidden
    - expression: >-
        request.operation == 'CREATE'
        ? dyn(object.spec).all(key, key in ['nodeUid', 'pool']) && object.metadata.?finalizers.orValue([]) == []
        : request.?subResource.orValue('') == 'status'
      message: an agent may create an empty record and write its status, and nothing else
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ include "nodemend.clusterMetadata" (list . "-agent") }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
---
# The agents' policy says which units they restart. It is on the RepairCluster, which anyone who may pause can write.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "nodemend.clusterMetadata" (list . "-policy") }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [nodemend.io]
        apiVersions: ["*"]
        resources: [repairclusters]
        operations: [CREATE, UPDATE]
  matchConditions:
    - name: new-agent-policy
      expression: >-
        object.?status.?agentPolicy.orValue('') != ''
        && (oldObject == null || oldObject.?status.?agentPolicy.orValue('') != object.status.agentPolicy)
  validations:
    - expression: >-
        request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ $controller }}'
        || authorizer.group('').resource('configmaps').namespace('{{ .Release.Namespace }}')
        .name('{{ $controller }}-policy').check('update').allowed()
      message: only the controller, or someone who may edit the policy's ConfigMap, may set status.agentPolicy
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ include "nodemend.clusterMetadata" (list . "-policy") }}
spec:
  policyName: {{ $controller }}-policy
  validationActions: [Deny]
{{- end }}
