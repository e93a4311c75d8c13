#!/bin/bash
# Runs in the guest, and says what it sees as lines of NAME=VALUE.
export PATH=/usr/sbin:/usr/bin HOME=/root NO_COLOR=1
cd /project || exit 1
echo "machine=\"$(uname -m)\""

build/run build/bun.ts
echo "built=$?"
# All of them would take hours under emulation. These read the kernel's own structures.
build/run node_modules/vitest/vitest.mjs run --project=e2e --no-cache --configLoader=native --maxWorkers=1 \
  --reporter=dot e2e/add-probe -t "by IPv6 alone" 2>&1 | cat
echo "tests=${PIPESTATUS[0]}"

dpkg-deb --extract /cni-ledger.deb /released && install /released/usr/bin/ledger build/dist/ledger
build/run test/demo.ts
echo "demo=$?"
build/run test/vm/arm64.ts
poweroff --force --force
