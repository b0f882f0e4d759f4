#!/bin/sh
# The guest's first boot, once its files are unpacked.
set -eu
grep -qw nodemend_drill /proc/cmdline || { echo "this runs only in the drill's guest" >&2; exit 1; }

exec >/dev/console 2>&1

# A reload while the bus is starting makes it time out.
until systemctl is-active --quiet systemd-logind; do sleep 1; done
set -- drill-network drill-shell yangtse pod-identity-agent kubelet
systemctl add-wants multi-user.target "$@"
systemctl start --no-block "$@"
