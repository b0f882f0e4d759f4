#!/usr/bin/env bash
# Tests the alert rules and the example configurations with promtool and amtool.
set -euo pipefail

cd "$(dirname "${BASH_SOURCE[0]}")/.."
PATH=$PWD/.tools/bin:$PATH
readonly ALERTMANAGER_CONFIG=rules/examples/alertmanager.yaml

fail() {
  echo "FAIL: $*" >&2
  exit 1
}

# routes RECEIVER LABEL...: such an alert reaches that receiver and no other.
routes() {
  local got
  got=$(amtool config routes test --config.file "$ALERTMANAGER_CONFIG" "${@:2}")
  [[ $got == "$1" ]] || fail "{${*:2}} goes to $got, not to $1"
  echo "ok: {${*:2}} goes to $1"
}

# scrapes JOB ADDRESS: the job would scrape that address and label it with its node.
scrapes() {
  local got
  got=$(promtool check service-discovery --timeout 1s "$tmp/prometheus.yaml" "$1")
  [[ $got == *"\"instance\": \"$2\""* && $got == *'"node": "worker-1"'* ]] || fail "job $1 gives $got"
  echo "ok: job $1 scrapes $2 with a node label"
}

for tool in promtool amtool; do
  command -v "$tool" >/dev/null || fail "$tool is missing; run make tools"
done

promtool check rules --lint-fatal rules/*.yaml
promtool test rules rules/tests/*.yaml

# Debian builds Prometheus without Kubernetes discovery, so one made-up target stands in for it.
tmp=$(mktemp -d)
trap 'rm -rf "$tmp"' EXIT
pod='__meta_kubernetes_namespace: kube-system, __meta_kubernetes_pod_name: node-problem-detector-x'
pod+=', __meta_kubernetes_pod_ip: 127.0.0.2, __meta_kubernetes_pod_node_name: worker-1'
pod+=', __meta_kubernetes_pod_label_app_kubernetes_io_name: nodemend, __meta_kubernetes_pod_container_name: agent'
pod+=', __meta_kubernetes_pod_container_port_name: http'
sed -e 's/kubernetes_sd_configs/static_configs/' \
  -e "s/role: pod/{targets: ['127.0.0.2:80'], labels: {$pod}}/" \
  -e "s/role: node/{targets: ['127.0.0.2:10250'], labels: {__meta_kubernetes_node_name: worker-1}}/" \
  rules/examples/prometheus.yaml >"$tmp/prometheus.yaml"
# A full check would look for the service account's files, which only a pod has.
promtool check config --syntax-only "$tmp/prometheus.yaml"
scrapes node-problem-detector 127.0.0.2:20257
scrapes cce-node-problem-detector 127.0.0.2:19901
scrapes kubelet 127.0.0.2:10250
scrapes nodemend 127.0.0.2:80

amtool check-config "$ALERTMANAGER_CONFIG" rules/examples/slack.yaml

for fault in CNIProblem KubeletProblem CRIProblem KubeProxyProblem PodIdentityAgentProblem \
  ReadonlyFilesystemProblem SystemdOfflineProblem KubeletNotReadyPLEG NodeUnreachable; do
  routes nodemend alertname="$fault" fault="$fault" node=a nodemend=fault
done
routes nodemend alertname=KubeletProblem fault=KubeletProblem node=a nodemend=fault severity=critical
routes pager alertname=KubeNodeNotReady node=a severity=critical
routes pager alertname=KubeletProblem fault=KubeletProblem node=a severity=critical
routes default alertname=Watchdog
