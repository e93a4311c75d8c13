import { join } from "node:path";
import { expect, test } from "vitest";
import manifest from "../../package.json" with { type: "json" };
import { useDirectory } from "../support/fixture.ts";
import { ROOT } from "../support/paths.ts";
import { run, succeed } from "../support/processes.ts";

import { bootGuest } from "./machine.ts";

const SECONDS = 2400;

test("under systemd and cgroup v2, the .deb's timer mends the node, and sweeps after a real reboot", {
  timeout: (SECONDS + 600) * 1000,
}, async () => {
  await succeed(run([process.execPath, join(ROOT, "build/release.ts")]));
  const output = await bootGuest(
    useDirectory(),
    join(ROOT, `build/dist/release/cni-ledger_${manifest.version}_amd64.deb`),
    SECONDS,
  );
  const seen = Object.fromEntries(
    [...output.matchAll(/^(\w+)=(.*?)\r?$/gm)].map(([, name, value]) => [name, JSON.parse(value)]),
  );

  expect(seen, output).toEqual({
    cgroups: "cgroup2fs",
    untouched: [true, "disabled"],
    installed: [["/usr/lib/cni/ledger"], "loaded"],
    mended: ["old", "before"],
    saved: 2,
    swept: ["watch earlier-boot", "watch earlier-boot"],
    successor: "new",
    warned: expect.arrayContaining([expect.stringContaining("ledger.timer will install it again")]),
    removed: [false, false, "last"],
    harness: "nested",
    demo: 0,
  });
});
