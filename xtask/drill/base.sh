#!/usr/bin/env bash
# Builds the guest's Debian system once, and prints the directory that holds its disk, kernel and initrd.
set -euo pipefail

readonly PACKAGES=systemd-sysv,udev,dbus,kmod,procps,iproute2,iptables,e2fsprogs,ca-certificates,socat,busybox-static,containerd,containernetworking-plugins,linux-image-cloud-amd64

cache=${NODEMEND_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/nodemend}
base=$cache/guest-$(sha256sum <"${BASH_SOURCE[0]}" | cut -c 1-12)
PATH=$PATH:/usr/sbin:/sbin

if [[ ! -d $base ]]; then
  echo "drill: building the guest's system in $base" >&2
  "$(dirname "${BASH_SOURCE[0]}")/../../scripts/tools.sh" mmdebstrap mkfs.ext4
  mkdir -p "$cache"
  work=$(mktemp -d "$cache/tmp.XXXXXX")
  trap 'rm -rf "$work"' EXIT
  # The hooks run where files have their real owners, which for a user other than root is a namespace.
  # shellcheck disable=SC2016
  mmdebstrap --quiet --variant=minbase --architectures=amd64 --include="$PACKAGES" --format=null \
    --customize-hook='printf "%s\n" "[Unit]" "Before=containerd.service" "ConditionPathExists=!/opt/drill" \
      "[Service]" "Type=oneshot" "ExecStart=tar -xf /dev/vdb -C / --no-same-owner --no-overwrite-dir --keep-directory-symlink" \
      "ExecStart=/opt/drill/install.sh" >"$1/etc/systemd/system/drill-install.service"' \
    --customize-hook='mkdir -p "$1/etc/systemd/system/multi-user.target.wants"' \
    --customize-hook='ln -s ../drill-install.service "$1/etc/systemd/system/multi-user.target.wants/"' \
    --customize-hook='mkdir "$1/out" "$1/tree" && cp -L "$1/vmlinuz" "$1/initrd.img" "$1/etc/ssl/certs/ca-certificates.crt" "$1/bin/busybox" "$1/out"' \
    --customize-hook='tar -C "$1" --one-file-system --exclude=./tree --exclude=./out --exclude=./boot --exclude="./var/*/apt" -c . | tar -C "$1/tree" -x' \
    --customize-hook='mkfs.ext4 -q -e remount-ro -d "$1/tree" "$1/out/disk.img" 4G && tar -C "$1/out" -Scf "$1/out.tar" .' \
    --customize-hook="download /out.tar $work/out.tar" \
    bookworm /dev/null >&2
  mkdir "$work/base"
  tar -C "$work/base" -xf "$work/out.tar"
  mv -T "$work/base" "$base"
fi
echo "$base"
