#!/usr/bin/env bash
# Links the programs that the demo, the tests and the drill run into .tools/bin.
set -euo pipefail

readonly KUBERNETES_VERSION=1.34.3 ETCD_VERSION=3.5.21 HELM_VERSION=3.19.0
readonly PROMETHEUS_VERSION=3.5.0 ALERTMANAGER_VERSION=0.28.1 MOTO_VERSION=5.2.7 SUSHY_VERSION=2.2.0
readonly DEFAULT_TOOLS=(etcd kube-apiserver kube-controller-manager kube-scheduler kubectl
  prometheus promtool alertmanager amtool helm)
readonly OTHER_TOOLS=(shellcheck kubelet kube-proxy moto_server sushy-emulator chromedriver
  buildah qemu-system-x86_64 mmdebstrap mkfs.ext4 ip prometheus-with-discovery)
readonly POLICY=/usr/sbin/policy-rc.d

bin=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)/.tools/bin
cache=${NODEMEND_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/nodemend}
[[ $cache == /* ]] || cache=$PWD/$cache
sources=${NODEMEND_TOOL_SOURCES:-path debian conda python release}
github_url=${NODEMEND_GITHUB_URL:-https://github.com}
kubernetes_url=${NODEMEND_KUBERNETES_URL:-https://dl.k8s.io}
helm_url=${NODEMEND_HELM_URL:-https://get.helm.sh}

os=$(uname -s | tr '[:upper:]' '[:lower:]')
case $(uname -m) in
  x86_64) arch=amd64 ;;
  aarch64) arch=arm64 ;;
  *) arch=$(uname -m) ;;
esac

usage() {
  cat <<USAGE
usage: scripts/tools.sh [TOOL...]

Default tools: ${DEFAULT_TOOLS[*]}
On request:    ${OTHER_TOOLS[*]}

NODEMEND_TOOL_SOURCES    where to look, in order (now: $sources)
NODEMEND_CACHE           where downloads are kept (now: $cache)
NODEMEND_GITHUB_URL      base URL of etcd's and Prometheus' releases (now: $github_url)
NODEMEND_KUBERNETES_URL  base URL of Kubernetes' releases (now: $kubernetes_url)
NODEMEND_HELM_URL        base URL of Helm's releases (now: $helm_url)
USAGE
}

say() { printf 'tools: %s\n' "$*" >&2; }
have() { command -v "$1" >/dev/null; }

# The name of a tool's own file. Debian builds Prometheus without Kubernetes discovery, so the drill asks for another.
program() { echo "${1%-with-discovery}"; }

# Debian's etcd and kubectl are left out: they are too old for a current API server.
debian_package() {
  case $1 in
    prometheus) echo prometheus ;;
    # After Debian 12, promtool is a package of its own.
    promtool) if apt-cache show promtool 2>/dev/null | grep '^Package:' >/dev/null; then echo promtool; else echo prometheus; fi ;;
    alertmanager | amtool) echo prometheus-alertmanager ;;
    shellcheck | buildah | mmdebstrap) echo "$1" ;;
    qemu-system-x86_64) echo qemu-system-x86 ;;
    mkfs.ext4) echo e2fsprogs ;;
    ip) echo iproute2 ;;
    # It brings Chromium with it.
    chromedriver) echo chromium-driver ;;
  esac
}

conda_package() {
  case $1 in
    etcd | shellcheck) echo "$1" ;;
    kubectl) echo "kubernetes-client=${KUBERNETES_VERSION%.*}" ;;
    kube*) echo "kubernetes-server=${KUBERNETES_VERSION%.*}" ;;
    helm) echo kubernetes-helm ;;
    prometheus-with-discovery) echo prometheus ;;
  esac
}

# Prints the URL of a tool's release file and that of its checksum. ShellCheck publishes no checksum.
release_urls() {
  local url
  case $1 in
    etcd)
      url=$github_url/etcd-io/etcd/releases/download/v$ETCD_VERSION
      echo "$url/etcd-v$ETCD_VERSION-$os-$arch.tar.gz $url/SHA256SUMS"
      ;;
    prometheus | prometheus-with-discovery | promtool)
      url=$github_url/prometheus/prometheus/releases/download/v$PROMETHEUS_VERSION
      echo "$url/prometheus-$PROMETHEUS_VERSION.$os-$arch.tar.gz $url/sha256sums.txt"
      ;;
    alertmanager | amtool)
      url=$github_url/prometheus/alertmanager/releases/download/v$ALERTMANAGER_VERSION
      echo "$url/alertmanager-$ALERTMANAGER_VERSION.$os-$arch.tar.gz $url/sha256sums.txt"
      ;;
    kube*)
      url=$kubernetes_url/release/v$KUBERNETES_VERSION/bin/$os/$arch/$1
      echo "$url $url.sha256"
      ;;
    helm)
      url=$helm_url/helm-v$HELM_VERSION-$os-$arch.tar.gz
      echo "$url $url.sha256sum"
      ;;
  esac
}

# runs TOOL FILE: a version manager's shim or another platform's binary exists but does not run.
runs() {
  [[ -f $2 && -x $2 ]] || return 1
  case $1 in
    kubectl) KUBECONFIG=/dev/null "$2" version --client ;;
    helm) KUBECONFIG=/dev/null "$2" version ;;
    moto_server | sushy-emulator) "$2" --help ;;
    mkfs.ext4 | ip) "$2" -V ;;
    prometheus-with-discovery) "$2" --version && grep -q discovery/kubernetes "$2" ;;
    *) "$2" --version ;;
  esac >/dev/null 2>&1 </dev/null
}

# adopt TOOL FILE
adopt() {
  runs "$1" "$2" && ln -sfn "$2" "$bin/$1" && say "$1 is $2"
}

from_path() {
  local names=("$(program "$1")") file
  [[ $1 != alertmanager ]] || names+=(prometheus-alertmanager)
  while IFS= read -r file; do
    [[ $file == /* ]] || file=$PWD/$file
    # make puts .tools/bin on PATH, and a link must not point at itself.
    [[ ! ${file%/*} -ef $bin ]] || continue
    adopt "$1" "$file" && return
  done < <(type -ap "${names[@]}")
  return 1
}

as_root() {
  if ((EUID == 0)); then "$@"; else sudo -n "$@"; fi
}

# Debian starts a service when it is installed, unless policy-rc.d answers 101, and enables it at boot.
apt_install() (
  local package=$1 verdict=0
  if [[ ! -e $POLICY ]]; then
    trap 'as_root rm -f "$POLICY"' EXIT
    printf '#!/bin/sh\nexit 101\n' | as_root tee "$POLICY" >/dev/null && as_root chmod 755 "$POLICY" || return
  fi
  "$POLICY" "$package" start || verdict=$?
  if ((verdict != 101)); then
    echo "$POLICY would let $package start as a service"
    return 1
  fi
  as_root env DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 \
    apt-get install -y --no-install-recommends -o DPkg::Lock::Timeout=120 "$package" || return
  [[ ! -e /etc/init.d/$package ]] || as_root update-rc.d "$package" disable
)

from_debian() {
  local package
  [[ -n $(debian_package "$1") ]] && have apt-get && as_root true 2>/dev/null || return 1
  if [[ -z ${apt_updated:-} ]]; then
    apt_updated=1
    as_root apt-get update >"$work/log" 2>&1 || say "apt-get update failed; using the old package lists"
  fi
  package=$(debian_package "$1")
  # An installed package may be a service that someone relies on.
  if [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) != installed ]]; then
    say "installing Debian's $package"
    apt_install "$package" >"$work/log" 2>&1 || { tail -n 5 "$work/log" >&2; return 1; }
  fi
  PATH=/usr/bin:/usr/sbin:/sbin from_path "$1"
}

from_conda() {
  local package prefix conda
  package=$(conda_package "$1")
  [[ -n $package ]] || return 1
  prefix=$cache/conda/${package/=/-}
  adopt "$1" "$prefix/bin/$(program "$1")" && return
  for conda in micromamba mamba conda; do
    have "$conda" || continue
    say "installing conda-forge's $package with $conda"
    rm -rf "$prefix"
    if "$conda" create -y -q -p "$prefix" --override-channels -c conda-forge "$package" >"$work/log" 2>&1; then
      adopt "$1" "$prefix/bin/$(program "$1")" && return
    fi
    tail -n 5 "$work/log" >&2
    rm -rf "$prefix"
  done
  return 1
}

from_python() {
  local venv package
  case $1 in
    moto_server) venv=$cache/python/moto-$MOTO_VERSION package="moto[server]==$MOTO_VERSION" ;;
    sushy-emulator) venv=$cache/python/sushy-tools-$SUSHY_VERSION package="sushy-tools==$SUSHY_VERSION" ;;
    *) return 1 ;;
  esac
  have python3 || return 1
  adopt "$1" "$venv/bin/$1" && return
  say "installing $package with pip"
  { python3 -m venv --clear "$venv" && "$venv/bin/pip" install --no-compile "$package"; } >"$work/log" 2>&1 ||
    { tail -n 5 "$work/log" >&2; return 1; }
  adopt "$1" "$venv/bin/$1"
}

fetch() {
  curl -fsSL --retry 2 --connect-timeout 15 --speed-limit 1024 --speed-time 60 -o "$2" "$1" ||
    { say "cannot download $1"; return 1; }
}

sha256() {
  if have sha256sum; then sha256sum; else shasum -a 256; fi | cut -d ' ' -f 1
}

from_release() {
  local url sums name dir want got
  read -r url sums <<<"$(release_urls "$1")"
  [[ -n $url ]] || return 1
  name=${url##*/}
  dir=$cache/releases/${name%.tar.gz}
  [[ $name == *.tar.gz ]] || dir+=-$KUBERNETES_VERSION-$os-$arch
  adopt "$1" "$dir/$(program "$1")" && return
  have curl || { say "cannot download $1: curl is not installed"; return 1; }

  say "downloading $url"
  fetch "$sums" "$work/sums" && fetch "$url" "$work/download" || return
  # Kubernetes publishes a bare digest, the others lines of "digest  name".
  want=$(awk -v name="$name" 'NF == 1 || $2 == name || $2 == "*" name { print $1; exit }' "$work/sums")
  got=$(sha256 <"$work/download")
  if [[ -z $want || $got != "$want" ]]; then
    say "refusing $name: its SHA-256 is $got, but $sums gives ${want:-none}"
    return 1
  fi

  rm -rf "$work/unpacked" && mkdir "$work/unpacked" || return
  if [[ $name == *.tar.gz ]]; then
    tar -xzf "$work/download" -C "$work/unpacked" --strip-components 1 --no-same-owner || return
  else
    chmod +x "$work/download" && mv "$work/download" "$work/unpacked/$1" || return
  fi
  runs "$1" "$work/unpacked/$(program "$1")" || { say "$name holds no $1 that runs on this machine"; return 1; }
  mkdir -p "$cache/releases" && rm -rf "$dir" && mv "$work/unpacked" "$dir" && adopt "$1" "$dir/$(program "$1")"
}

advise() {
  local debian conda url
  debian=$(debian_package "$1")
  conda=$(conda_package "$1")
  read -r url _ <<<"$(release_urls "$1")"
  say "$1 is missing. Put it on PATH in one of these ways, then run this again:"
  [[ -z $debian ]] || echo "  sudo apt-get install --no-install-recommends $debian"
  [[ -z $conda ]] || echo "  conda install --override-channels -c conda-forge $conda"
  [[ $1 != moto_server ]] || echo "  pip install 'moto[server]==$MOTO_VERSION'"
  [[ -z $url ]] || echo "  download $url"
} >&2

provide() {
  local source
  for source in $sources; do
    case $source in
      path) from_path "$1" ;;
      debian) from_debian "$1" ;;
      conda) from_conda "$1" ;;
      python) from_python "$1" ;;
      release) from_release "$1" ;;
      *) say "NODEMEND_TOOL_SOURCES names '$source'; use path, debian, conda, python or release"; exit 2 ;;
    esac && return
  done
  return 1
}

(($#)) || set -- "${DEFAULT_TOOLS[@]}"
wanted=()
for tool; do
  if [[ $tool == -h || $tool == --help ]]; then
    usage
    exit
  elif [[ $tool == *' '* || " ${DEFAULT_TOOLS[*]} ${OTHER_TOOLS[*]} " != *" $tool "* ]]; then
    say "unknown tool '$tool'"
    usage >&2
    exit 2
  fi
  [[ -x $bin/$tool ]] || wanted+=("$tool")
done
((${#wanted[@]})) || exit 0

mkdir -p "$bin" "$cache"
# Checkouts share the cache, so one of them installs at a time.
if have flock; then
  exec 9<"$cache"
  flock 9
fi
work=$(mktemp -d "$cache/tmp.XXXXXX")
trap 'rm -rf "$work"' EXIT

status=0
for tool in "${wanted[@]}"; do
  provide "$tool" || { advise "$tool"; status=1; }
done
exit "$status"
