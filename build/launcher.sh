#!/bin/sh
# `ledger` in the image. It runs the image's binary and C library in the node's root. Only iptables and nft are the
# node's, because a second version of either can misread the first one's rules.
if [ ! -e /host/proc/self/fd ]; then
  echo "ledger: the pod needs the node's root at /host; give kubectl debug node/NAME the flag --profile=sysadmin" >&2
  exit 1
fi
# A descriptor outlasts the chroot, so the image's files and the pod's token stay in reach, and nothing is copied to the node.
exec 3</
export LEDGER_POD_ROOT=/proc/self/fd/3
set -- "$LEDGER_POD_ROOT/libc/ledger-ld.so" --library-path "$LEDGER_POD_ROOT/libc" "$LEDGER_POD_ROOT/ledger" "$@"

# A binary that this hardware cannot run is killed before it can say so.
"$1" "$2" "$3" "$4" --version >/dev/null 2>&1
if [ $? -gt 128 ]; then
  echo "ledger: the binary cannot start on this node; without SSE4.2 or with 64 KiB pages, use the tag that ends in -pkg" >&2
  exit 1
fi
exec /bin/chroot /host "$@"
