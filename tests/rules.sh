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

for tool in promtool amtool; do
  command -v "$tool" >/dev/null || fail "$tool is missing; run make tools"
done

promtool check rules --lint-fatal rules/*.yaml
promtool test rules rules/tests/*.yaml
# A full check would look for the service account's files, which only a pod has.
promtool check config --syntax-only rules/examples/prometheus.yaml
amtool check-config "$ALERTMANAGER_CONFIG"

for fault in CNIProblem KubeletProblem CRIProblem KubeProxyProblem PodIdentityAgentProblem \
  ReadonlyFilesystemProblem SystemdOfflineProblem KubeletNotReadyPLEG; do
  routes nodemend alertname="$fault" fault="$fault" node=a nodemend=fault
done
routes nodemend alertname=KubeletProblem fault=KubeletProblem node=a nodemend=fault severity=critical
routes pager alertname=KubeNodeNotReady node=a severity=critical
routes pager alertname=KubeletProblem fault=KubeletProblem node=a severity=critical
routes default alertname=Watchdog
