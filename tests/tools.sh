#!/usr/bin/env bash
# Tests scripts/tools.sh against made-up releases on a loopback server. It runs a copy of the
# script with the package managers switched off, so nothing is installed and no other host is asked.
set -euo pipefail

script=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)/scripts/tools.sh
tmp=$(mktemp -d)
server=
trap '[[ -z $server ]] || kill "$server"; rm -rf "$tmp"' EXIT
www=$tmp/www bin=$tmp/checkout/.tools/bin

fail() {
  echo "FAIL: $title: $*" >&2
  cat "$tmp/output" >&2
  exit 1
}

title=setup
touch "$tmp/output"
for tool in python3 curl sha256sum; do
  command -v "$tool" >/dev/null || fail "$tool is missing; install it"
done

mkdir "$www"
python3 -u -m http.server 0 --bind 127.0.0.1 --directory "$www" >"$tmp/banner" 2>"$tmp/requests" &
server=$!
for _ in {1..300}; do
  port=$(sed -n 's/.* port \([0-9]*\) .*/\1/p' "$tmp/banner" 2>/dev/null || true)
  [[ -z $port ]] || break
  sleep 0.1
done
[[ -n $port ]] || fail "the server did not start"
url=http://127.0.0.1:$port

export NODEMEND_GITHUB_URL=$url NODEMEND_KUBERNETES_URL=$url NODEMEND_HELM_URL=$url
export NODEMEND_CACHE=$tmp/cache NODEMEND_TOOL_SOURCES=release no_proxy='*' NO_PROXY='*'

version() { grep -o "$1_VERSION=[0-9.]*" "$script" | cut -d = -f 2; }
os=$(uname -s | tr '[:upper:]' '[:lower:]')
arch=$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')
etcd=etcd-io/etcd/releases/download/v$(version ETCD)/etcd-v$(version ETCD)-$os-$arch.tar.gz
prometheus=prometheus/prometheus/releases/download/v$(version PROMETHEUS)/prometheus-$(version PROMETHEUS).$os-$arch.tar.gz
alertmanager=prometheus/alertmanager/releases/download/v$(version ALERTMANAGER)/alertmanager-$(version ALERTMANAGER).$os-$arch.tar.gz
helm=helm-v$(version HELM)-$os-$arch.tar.gz
kubernetes=release/v$(version KUBERNETES)/bin/$os/$arch

# program FILE TEXT [STATUS]
program() {
  mkdir -p "${1%/*}"
  printf '#!/bin/sh\necho "%s"\nexit %s\n' "$2" "${3:-0}" >"$1"
  chmod +x "$1"
}

# publish ARCHIVE CHECKSUM_FILE TOOL...
publish() {
  local archive=$www/$1 tool
  for tool in "${@:3}"; do program "$tmp/stage/top/$tool" "released $tool"; done
  mkdir -p "${archive%/*}"
  tar -czf "$archive" -C "$tmp/stage" top
  rm -r "$tmp/stage"
  (cd "${archive%/*}" && printf '%064d  another.tar.gz\n' 0 && sha256sum "${archive##*/}") >"${archive%/*}/$2"
}

# Each case begins with a fresh checkout, an empty cache and sound releases.
begin() {
  local tool
  title=$1
  echo "case: $title"
  rm -rf "$tmp"/{checkout,cache,path} "${www:?}"/*
  mkdir -p "$tmp/checkout/scripts"
  cp "$script" "$tmp/checkout/scripts"
  publish "$etcd" SHA256SUMS etcd
  publish "$prometheus" sha256sums.txt prometheus promtool
  publish "$alertmanager" sha256sums.txt alertmanager amtool
  publish "$helm" "$helm.sha256sum" helm
  for tool in kube-apiserver kube-controller-manager kube-scheduler kubectl; do
    program "$www/$kubernetes/$tool" "released $tool"
    sha256sum <"$www/$kubernetes/$tool" | head -c 64 >"$www/$kubernetes/$tool.sha256"
  done
}

# exits STATUS [TOOL...]
exits() {
  local status=0
  "$tmp/checkout/scripts/tools.sh" "${@:2}" >"$tmp/output" 2>&1 || status=$?
  ((status == $1)) || fail "exit status $status, not $1"
}

says() { grep -qF -- "$1" "$tmp/output" || fail "the output lacks '$1'"; }
prints() { [[ $("$bin/$1") == "$2" ]] || fail "$1 is not the $2"; }
requests() { grep -c "GET /${1:-}" "$tmp/requests" || true; }

left_nothing() {
  local left
  left=$(find "$bin" "$tmp/cache" -mindepth 1)
  [[ -z $left ]] || fail "left behind: $left"
}

begin "every release layout is installed"
exits 0
for tool in etcd kube-apiserver kube-controller-manager kube-scheduler kubectl prometheus promtool \
  alertmanager amtool helm; do
  prints "$tool" "released $tool"
done
[[ $(requests "$prometheus") == 1 ]] || fail "two tools of one archive did not share a download"

begin "a second run is silent, and a fresh checkout reuses the cache"
exits 0 etcd
before=$(requests)
exits 0 etcd
[[ ! -s $tmp/output ]] || fail "it did something"
rm -r "$bin"
exits 0 etcd
prints etcd "released etcd"
[[ $(requests) == "$before" ]] || fail "it downloaded again"

begin "a link whose target has gone is repaired"
exits 0 etcd
rm -r "$tmp/cache"
exits 0 etcd
prints etcd "released etcd"

begin "a wrong checksum is refused"
echo tampered >>"$www/$etcd"
echo '# tampered' >>"$www/$kubernetes/kubectl"
exits 1 etcd kubectl
says "refusing ${etcd##*/}: its SHA-256 is"
says "refusing kubectl: its SHA-256 is"
left_nothing

begin "an archive with no published checksum is refused"
printf '%064d  another.tar.gz\n' 0 >"$www/${etcd%/*}/SHA256SUMS"
rm "$www/$helm.sha256sum"
exits 1 etcd helm
says "SHA256SUMS gives none"
says "cannot download $url/$helm.sha256sum"
left_nothing

begin "an archive without the tool is refused"
publish "$etcd" SHA256SUMS etcdctl
exits 1 etcd
says "holds no etcd"
left_nothing

begin "with nothing available it says what to install"
rm -r "${www:?}"/*
exits 1 amtool kube-apiserver
diff - <(grep -E '^  |is missing' "$tmp/output") <<ADVICE || fail "wrong advice"
tools: amtool is missing. Put it on PATH in one of these ways, then run this again:
  sudo apt-get install --no-install-recommends prometheus-alertmanager
  download $url/$alertmanager
tools: kube-apiserver is missing. Put it on PATH in one of these ways, then run this again:
  conda install --override-channels -c conda-forge kubernetes-server=$(version KUBERNETES | cut -d . -f 1,2)
  download $url/$kubernetes/kube-apiserver
ADVICE
left_nothing

begin "PATH comes first, but not a program on it that fails to run"
program "$tmp/path/broken/etcd" "broken etcd" 1
program "$tmp/path/sound/etcd" "local etcd"
NODEMEND_TOOL_SOURCES="path release" PATH=$bin:$tmp/path/broken:$tmp/path/sound:$PATH exits 0 etcd
prints etcd "local etcd"

begin "an unknown tool is wrong usage"
exits 2 etcdd
says "unknown tool 'etcdd'"

echo "all cases passed"
