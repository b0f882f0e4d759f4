# For people and tools that may have nodes drained and rebooted within the policy's limits. It is bound to nobody.
# A request's status says which nodes are acted on, so only the controller may write it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "nodemend.clusterMetadata" (list . "-requester") }}
rules:
  - apiGroups: [nodemend.io]
    resources: [repairrequests]
    verbs: [get, list, watch, create, patch, delete]
