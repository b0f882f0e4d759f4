#!/usr/bin/env bash
# pack.sh BASE DIR VERSION: makes DIR/files.tar, which the guest unpacks over its root at the first boot.
# It holds DIR/files, the guest's configuration, Kubernetes' node programs and two container images.
# nodemend's image is the one that `make drill` has built, unless NODEMEND_STATIC names a binary to make one from.
set -euo pipefail

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
base=$1 files=$2/files work=$2/images version=$3

# image NAME TAG CONFIG: turns $work/NAME/root into an archive like that of `docker save`.
image() {
  local dir=$work/$1 layer
  tar -C "$dir/root" --owner=0 --group=0 --mode=a+rX -cf "$dir/layer.tar" .
  layer=$(sha256sum <"$dir/layer.tar" | cut -d ' ' -f 1)
  printf '{"architecture":"amd64","os":"linux","config":%s,"rootfs":{"type":"layers","diff_ids":["sha256:%s"]}}' \
    "$3" "$layer" >"$dir/config.json"
  printf '[{"Config":"config.json","RepoTags":["drill.invalid/%s:%s"],"Layers":["layer.tar"]}]' "$1" "$2" >"$dir/manifest.json"
  tar -C "$dir" -cf "$files/opt/drill/$1.tar" manifest.json config.json layer.tar
}

cp -R "$here/guest/." "$files"
install -D -t "$files/usr/local/bin" "$here"/../../.tools/bin/{kubelet,kube-proxy}

if [[ -n ${NODEMEND_STATIC:-} ]]; then
  install -D "$NODEMEND_STATIC" "$work/nodemend/root/nodemend"
  install -D -m 644 -t "$work/nodemend/root/etc/ssl/certs" "$base/ca-certificates.crt"
  image nodemend "$version" '{"Entrypoint":["/nodemend"],"User":"65532:65532"}'
else
  cp "$here/../../target/drill-image.tar" "$files/opt/drill/nodemend.tar"
fi

# The links let kube-proxy's pod run the guest's iptables from a mount of /usr.
install -D -t "$work/busybox/root" "$base/busybox"
ln -s usr/lib usr/lib64 "$work/busybox/root"
image busybox drill '{"Entrypoint":["/busybox","sleep","inf"]}'

# Directories are left out. tar would close the guest's own to other users while it unpacks, and D-Bus starts just then.
(cd "$files" && find . ! -type d) | tar -C "$files" -cf "$2/files.tar" --files-from=-
rm -rf "$files" "$work"
