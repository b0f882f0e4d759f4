#!/usr/bin/env bash
# pack.sh BASE NODEMEND DIR: makes DIR/files.tar, which the guest unpacks over its root at the first boot.
# It holds DIR/files, the guest's configuration, Kubernetes' node programs and two container images.
set -euo pipefail

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
base=$1 nodemend=$2 files=$3/files work=$3/images

# image NAME CONFIG: turns $work/NAME/root into an archive like that of `docker save`.
image() {
  local dir=$work/$1 layer
  tar -C "$dir/root" --owner=0 --group=0 --mode=a+rX -cf "$dir/layer.tar" .
  layer=$(sha256sum <"$dir/layer.tar" | cut -d ' ' -f 1)
  printf '{"architecture":"amd64","os":"linux","config":%s,"rootfs":{"type":"layers","diff_ids":["sha256:%s"]}}' \
    "$2" "$layer" >"$dir/config.json"
  printf '[{"Config":"config.json","RepoTags":["drill.invalid/%s:drill"],"Layers":["layer.tar"]}]' "$1" >"$dir/manifest.json"
  tar -C "$dir" -cf "$files/opt/drill/$1.tar" manifest.json config.json layer.tar
}

cp -R "$here/guest/." "$files"
install -D -t "$files/usr/local/bin" "$here"/../../.tools/bin/{kubelet,kube-proxy}

install -D "$nodemend" "$work/nodemend/root/nodemend"
install -D -m 644 -t "$work/nodemend/root/etc/ssl/certs" "$base/ca-certificates.crt"
image nodemend '{"Entrypoint":["/nodemend"],"User":"65532:65532"}'

# The links let kube-proxy's pod run the guest's iptables from a mount of /usr.
install -D -t "$work/busybox/root" "$base/busybox"
ln -s usr/lib usr/lib64 "$work/busybox/root"
image busybox '{"Entrypoint":["/busybox","sleep","inf"]}'

tar -C "$files" -cf "$3/files.tar" .
rm -rf "$files" "$work"
