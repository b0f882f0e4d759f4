# For a Prometheus inside the cluster. Its service account must list and watch pods and nodes, and
# get nodes/metrics. Keep the NPD job that fits your cluster.
global:
  scrape_interval: 10s
  evaluation_interval: 10s

rule_files:
  - ../node-faults.yaml
  - ../nodemend.yaml

alerting:
  alertmanagers:
    - static_configs:
        - targets: [alertmanager.monitoring.svc:9093]

scrape_configs:
  # Upstream NPD listens on loopback unless it is given --prometheus-address=0.0.0.0.
  - job_name: node-problem-detector
    kubernetes_sd_configs:
      - role: pod
    relabel_configs:
      # Whoever can run a pod that matches can report faults, so name NPD's own namespace.
      - source_labels: [__meta_kubernetes_namespace, __meta_kubernetes_pod_name]
        regex: kube-system;node-problem-detector-.+
        action: keep
      - source_labels: [__meta_kubernetes_pod_ip]
        regex: .+
        action: keep
      - source_labels: [__meta_kubernetes_pod_ip]
        target_label: __address__
        replacement: $1:20257
      - source_labels: [__meta_kubernetes_pod_ip]
        regex: (.*:.*)
        target_label: __address__
        replacement: "[$1]:20257"
      - source_labels: [__meta_kubernetes_pod_node_name]
        target_label: node

  - job_name: cce-node-problem-detector
    kubernetes_sd_configs:
      - role: pod
    relabel_configs:
      - source_labels: [__meta_kubernetes_namespace, __meta_kubernetes_pod_name]
        regex: kube-system;node-problem-detector-.+
        action: keep
      - source_labels: [__meta_kubernetes_pod_ip]
        regex: .+
        action: keep
      - source_labels: [__meta_kubernetes_pod_ip]
        target_label: __address__
        replacement: $1:19901
      - source_labels: [__meta_kubernetes_pod_ip]
        regex: (.*:.*)
        target_label: __address__
        replacement: "[$1]:19901"
      - source_labels: [__meta_kubernetes_pod_node_name]
        target_label: node

  - job_name: kubelet
    kubernetes_sd_configs:
      - role: node
    scheme: https
    authorization:
      credentials_file: /var/run/secrets/kubernetes.io/serviceaccount/token
    tls_config:
      # The cluster's CA signs a kubelet's certificate only with serverTLSBootstrap or a provider's
      # equivalent. With self-signed certificates, set insecure_skip_verify instead.
      ca_file: /var/run/secrets/kubernetes.io/serviceaccount/ca.crt
    relabel_configs:
      - source_labels: [__meta_kubernetes_node_name]
        target_label: node
    metric_relabel_configs:
      - source_labels: [__name__]
        regex: kubelet_pleg_last_seen_seconds
        action: keep

  # The controller and the agents. Only an agent gets a node label: the controller's own names the node that waits.
  - job_name: nodemend
    kubernetes_sd_configs:
      - role: pod
    relabel_configs:
      - source_labels: [__meta_kubernetes_pod_label_app_kubernetes_io_name, __meta_kubernetes_pod_container_port_name]
        regex: nodemend;http
        action: keep
      - source_labels: [__meta_kubernetes_pod_container_name, __meta_kubernetes_pod_node_name]
        regex: agent;(.*)
        target_label: node
      - source_labels: [__meta_kubernetes_pod_container_name]
        regex: agent
        target_label: job
        replacement: nodemend-agent
