// A machine has its memory controller in one version only, so both are laid out as files here.

import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { readMemoryLimit } from "../../../src/host/cgroups.ts";

function limitOf({ member, root = "/", type = "cgroup2 cgroup2 rw", file = "memory.max", limits = ["max", 700, 900] }) {
  const dir = mkdtempSync(join(tmpdir(), "ledger-cgroups-"));
  onTestFinished(() => rmSync(dir, { recursive: true }));
  const files = {
    "7/cgroup": `1:cpu:/\n${member}\n`,
    "self/mountinfo": `36 32 0:33 ${root} ${dir}/top rw shared:9 - ${type}\n`,
    "top/other/pod/daemon/cgroup.procs": "77\n",
    [`top/other/pod/daemon/${file}`]: 1,
    "top/pods/pod/daemon/cgroup.procs": "6\n7\n",
    [`top/pods/${file}`]: limits[0],
    [`top/pods/pod/${file}`]: limits[1],
    [`top/pods/pod/daemon/${file}`]: limits[2],
  };
  for (const [path, text] of Object.entries(files)) {
    mkdirSync(dirname(join(dir, path)), { recursive: true });
    writeFileSync(join(dir, path), `${text}`);
  }
  return readMemoryLimit(7, dir);
}

const V1 = { type: "cgroup cgroup rw,memory", file: "memory.limit_in_bytes" };

test.each([
  ["v2", { member: "0::/pods/pod/daemon" }, 700],
  ["v2 without limits", { member: "0::/pods/pod/daemon", limits: ["max", "max", "max"] }, Number.POSITIVE_INFINITY],
  ["v2 from a pod's namespace", { member: "0::/../../pod/daemon", root: "/../../.." }, 700],
  ["v1 beside an empty v2", { ...V1, member: "4:memory:/pods/pod/daemon\n0::/" }, 700],
  ["v1 with a subtree mounted", { ...V1, member: "4:memory:/node/pods/pod/daemon", root: "/node" }, 700],
])("the memory limit is the lowest up the tree: %s", (_, layout, limit) => {
  expect(limitOf(layout)).toBe(limit);
});

test("a cgroup outside the mount does not count as unlimited", () => {
  expect(() => limitOf({ member: "0::/../daemon" })).toThrow("not mounted");
});
