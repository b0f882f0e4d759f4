#!/usr/bin/env bash
# image.sh NAME ARCHIVE: builds the Dockerfile as the image NAME, and saves it in ARCHIVE as `docker save` would.
# It uses Docker if an engine answers, and otherwise buildah.
set -euo pipefail

readonly STAND_IN=localhost/nodemend-rust-stand-in

name=$1 archive=$2
repo=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cache=${NODEMEND_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/nodemend}
[[ $cache == /* ]] || cache=$PWD/$cache
PATH=$repo/.tools/bin:$PATH

say() { printf 'image: %s\n' "$*" >&2; }

# This storage is nodemend's own, so no other build can come upon the stand-in. Buildah keeps cache mounts in TMPDIR.
own_buildah() {
  TMPDIR=$cache/buildah/tmp buildah --root "$cache/buildah/storage" --runroot "$cache/buildah/run" "$@"
}

has_image() { own_buildah inspect --type image "$1" >/dev/null 2>&1; }

# make_stand_in NAME: Debian's C compiler, with this machine's Rust toolchain and CA certificates.
make_stand_in() {
  local sysroot container
  sysroot=$(rustc --print sysroot)
  say "making $1"
  "$repo/scripts/tools.sh" mmdebstrap
  mmdebstrap --quiet --variant=essential --include=gcc,libc6-dev --format=tar bookworm "$work/debian.tar"
  container=$(own_buildah from scratch)
  own_buildah add --quiet "$container" "$work/debian.tar" /
  own_buildah copy --quiet "$container" "$sysroot/bin" /opt/rust/bin
  own_buildah copy --quiet "$container" "$sysroot/lib" /opt/rust/lib
  own_buildah copy --quiet "$container" "${SSL_CERT_FILE:-/etc/ssl/certs/ca-certificates.crt}" /etc/ssl/certs/ca-certificates.crt
  own_buildah config --env PATH=/opt/rust/bin:/usr/bin:/bin --env CARGO_HOME=/usr/local/cargo "$container"
  own_buildah commit --quiet --rm "$container" "$1" >/dev/null
}

build_with_docker() {
  docker build --tag "$name" "$repo"
  docker save --output "$work/image.tar" "$name"
}

build_with_buildah() {
  local real base
  "$repo/scripts/tools.sh" buildah
  mkdir -p "$cache/buildah/tmp"
  real=$(sed -n 's/^ARG RUST_IMAGE=//p' "$repo/Dockerfile")
  # Unlike Docker, buildah has no default registry.
  base=docker.io/library/$real
  if [[ ${STAND_IN_BASE:-} == 1 ]] || ! { has_image "$base" || own_buildah pull --quiet "$base"; }; then
    base=$STAND_IN:$(rustc --version | cut -d ' ' -f 2)
    has_image "$base" || make_stand_in "$base"
    say "$real was not pulled, so a STAND-IN takes its place: this machine's Rust toolchain on Debian 12."
    say "The image gets this machine's CA certificates. Use it for tests, and do not publish it."
  fi
  own_buildah build --isolation chroot --pull-never --layers --build-arg "RUST_IMAGE=$base" --tag "$name" "$repo"
  own_buildah push --quiet "$name" "docker-archive:$work/image.tar:$name"
}

mkdir -p "$cache" "$(dirname "$archive")"
work=$(mktemp -d "$cache/tmp.XXXXXX")
trap 'rm -rf "$work"' EXIT

if [[ ${STAND_IN_BASE:-} != 1 ]] && docker info >/dev/null 2>&1; then
  build_with_docker
else
  build_with_buildah
fi
mv "$work/image.tar" "$archive"
say "$name is saved in $archive"
