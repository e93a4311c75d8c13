#!/bin/bash
# Runs in the guest at each boot, and says what it sees as lines of NAME=VALUE.
export PATH=/usr/sbin:/usr/bin HOME=/root
cd /project || exit 1

if [ ! -e /booted ]; then
  touch /booted
  dpkg-deb --extract /cni-ledger.deb /released && install -D /released/usr/bin/ledger build/dist/ledger
  build/run test/vm/amd64.ts first
  sync
  # No DEL is sent, as after a power cut.
  reboot --force --force
fi
build/run test/vm/amd64.ts second
build/run test/demo.ts
echo "demo=$?"
poweroff --force --force
