# No image is published. docs/install.md says how to build and push one.
image:
  registry: ""
  repository: nodemend
  # Without a tag, the chart's appVersion. A digest wins over a tag.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
  # Each {name}.
  pullSecrets: []

# The policy file; docs/policy.md has every key. An edit is picked up without a restart.
# Restarts are on and reboots are off. Before you set `reboot: {enabled: true}`: a reboot evicts or
# interrupts every pod on the node, so workloads need replicas elsewhere.
policy: {}

token:
  # A Secret whose key `token` holds the webhook's bearer token. Without it, one is made in the cluster.
  existingSecret: ""

tls:
  # A Secret with tls.crt, tls.key and ca.crt, for the name nodemend.NAMESPACE.svc. The controller then serves only HTTPS.
  existingSecret: ""

# Secrets of yours for the clouds and the BMCs; docs/providers.md has their keys. A change needs no restart.
credentials:
  huaweiSecret: ""
  # Prefer a role, by Pod Identity or through controller.serviceAccountAnnotations.
  awsSecret: ""
  redfishSecret: ""

jobs:
  # Where the controller may make the Jobs of hooks and of the `job` method. It can then run a pod as any service
  # account there, so give each a namespace of its own. Neither this release's nor kube-system is allowed.
  namespaces: []

crds:
  # false: you apply `nodemend crds` yourself.
  enabled: true

# GKE admits a pod of a critical priority class only where a ResourceQuota names that class. This one limits nothing.
criticalPodsQuota: true

controller:
  replicas: 2
  priorityClassName: system-cluster-critical
  resources:
    requests: {cpu: 10m, memory: 64Mi}
    limits: {memory: 512Mi}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  podLabels: {}
  podAnnotations: {}
  serviceAccountAnnotations: {}
  # For the token files that the policy names.
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []

agent:
  enabled: true
  # Metrics and health, on the node's own network.
  port: 9797
  # The API server's own address. Without it the agent goes through the `kubernetes` Service,
  # and so depends on kube-proxy.
  apiServer:
    host: ""
    port: 443
  priorityClassName: system-node-critical
  # The container's. Without it, the agent is privileged; with it, only if you say `privileged: true`.
  # It runs as root on a read-only root file system unless you set those keys too.
  securityContext: {}
  # On OpenShift, the security context constraints that the agent may use: `privileged`, or your own.
  openshiftScc: ""
  maxUnavailable: 10%
  resources:
    requests: {cpu: 5m, memory: 24Mi}
    limits: {memory: 96Mi}
  nodeSelector: {}
  affinity: {}
  podLabels: {}
  podAnnotations: {}
  extraEnv: []

monitoring:
  # The name of your kube-prometheus-stack release. Setting it adds the rules, monitors, route and dashboard.
  release: ""
  # For a Prometheus Operator that selects by other labels: set this, and `labels`.
  enabled: false
  labels: {}
  # A ConfigMap for Grafana's sidecar.
  dashboard: true
  # Where your on-call engineers can read docs/runbook.md. Each alert about nodemend links to a section of it.
  runbookUrl: docs/runbook.md
  # Adds rules/gpu-faults.yaml, for NVIDIA's DCGM exporter.
  gpuRules: false
  # The names of shipped alerts to leave out.
  disabledRules: []
  # Prometheus rules of your own. Each alert gets the labels that send it to nodemend.
  extraRules: []
  # Also send nodemend the alerts that any one of these matches. Each is {name, matchType, value}.
  # docs/own-alerts.md says what the Prometheus Operator needs for that.
  extraMatchers: []
  npd:
    enabled: true
    # Whoever can run a matching pod in this namespace can report faults.
    namespace: kube-system
    # Without it, app=node-problem-detector.
    podLabels: {}
    # CCE's serves 19901.
    port: 20257
