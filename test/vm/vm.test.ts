import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import manifest from "../../package.json" with { type: "json" };
import { ROOT } from "../support/paths.ts";
import { run, succeed } from "../support/processes.ts";
import { bootGuest } from "./machine.ts";

const SECONDS = 2400;
const LONG = { timeout: (SECONDS + 600) * 1000 };
const debOf = (architecture) => join(ROOT, `build/dist/release/cni-ledger_${manifest.version}_${architecture}.deb`);

beforeAll(() => succeed(run([process.execPath, join(ROOT, "build/release.ts")])), 600_000);

test(
  "on arm64 the project builds, and the released binary passes the demo, sweeps as a plugin and diagnoses",
  LONG,
  async () => {
    const { seen, text } = await bootGuest("arm64", { "cni-ledger.deb": debOf("arm64") }, SECONDS);
    expect(seen, text).toEqual({
      machine: "aarch64",
      built: 0,
      tests: 0,
      demo: 0,
      before: [null, ["shadowed", "stale", "leaked-lease"]],
      swept: ["DEL link-gone"],
      after: ["new", "new"],
      findings: [],
    });
  },
);

test("under systemd and cgroup v2, the .deb's timer mends the node, and sweeps after a real reboot", LONG, async () => {
  const { seen, text } = await bootGuest("amd64", { "cni-ledger.deb": debOf("amd64") }, SECONDS);
  expect(seen, text).toEqual({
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
