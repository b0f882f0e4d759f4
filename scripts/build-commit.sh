#!/usr/bin/env bash
# build-commit.sh COMMIT BINARY: makes BINARY, a debug build of nodemend as it was at COMMIT.
set -euo pipefail

commit=$1 binary=$(realpath --canonicalize-missing "$2")
cd "$(dirname "${BASH_SOURCE[0]}")/.."
# A build that fails leaves this folder behind, and the next try goes on from there.
work=$binary.build
built=${CARGO_TARGET_DIR:-target}/debug

if ! git cat-file -e "$commit^{commit}"; then
  echo "cannot build $commit: this clone does not have it; run git fetch --unshallow" >&2
  exit 1
fi

if [[ ! -d $work/target ]]; then
  mkdir -p "$work/target/debug"
  # Most dependencies are the same as today's. They are copied, because a shared folder would lose today's binary.
  if [[ -d $built/deps ]]; then
    (cd "$built" && find .fingerprint build deps -type f ! -path '*nodemend*' \( ! -path 'deps/*' -o -name '*.*' \)) |
      tar -C "$built" --format=posix -cf - --files-from=- | tar -C "$work/target/debug" -xf -
  fi
fi
git archive "$commit" | tar -C "$work" -xf -
# Without a workspace of its own, cargo would take the old package for a stray member of today's.
grep -q '^\[workspace\]' "$work/Cargo.toml" || printf '\n[workspace]\n' >>"$work/Cargo.toml"

cargo build --locked --manifest-path "$work/Cargo.toml" --target-dir "$work/target" --bin nodemend
mv "$work/target/debug/nodemend" "$binary"
rm -rf "$work"
