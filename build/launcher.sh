#!/bin/sh
# `ledger` in the image. It runs the image's binary in the node's root, on the node's own libc and iptables, because a
# second version of iptables can misread the first one's rules.
if [ ! -e /host/proc/self/fd ]; then
  echo "ledger: the pod needs the node's root at /host; give kubectl debug node/NAME the flag --profile=sysadmin" >&2
  exit 1
fi
# A descriptor outlasts the chroot, so the binary and the pod's token stay in reach, and nothing is copied to the node.
exec 3</
export LEDGER_POD_ROOT=/proc/self/fd/3
exec /bin/chroot /host "$LEDGER_POD_ROOT/ledger" "$@"
