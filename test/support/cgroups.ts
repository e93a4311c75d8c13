// Containers need cgroups. A node gets a subtree of its own, which it sees as the root.
import { existsSync, mkdirSync, readdirSync, readFileSync, rmdirSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { SUPPORT } from "./paths.ts";
import { eventually } from "./processes.ts";

export function makeCgroups(dir) {
  const mounts = readFileSync("/proc/mounts", "utf8")
    .split("\n")
    .map((line) => line.split(" ").slice(1, 4))
    .filter(([path, type]) => /^cgroup2?$/.test(type) && path.startsWith("/sys/fs/cgroup"));
  writeFileSync(join(dir, "cgroups"), mounts.map((mount) => `${mount.join(" ")}\n`).join(""));

  const roots = mounts.map(([path]) => join(path, basename(dir)));
  for (const root of roots) {
    mkdirSync(root);
    for (const file of root.includes("/cpuset/") ? ["cpuset.cpus", "cpuset.mems"] : []) {
      writeFileSync(join(root, file), readFileSync(join(root, "..", file)));
    }
  }
  const joining = (cgroups) => [join(SUPPORT, "in-cgroups.sh"), cgroups.join(":")];
  const isUnified = mounts.length === 1;
  const homes = isUnified ? roots.map((root) => join(root, "daemons")) : roots;
  return {
    atCreation: joining(roots),
    afterwards: joining(homes),
    /** With cgroup v2, a cgroup that hands controllers down may hold no process itself. */
    settle() {
      if (!isUnified) return;
      mkdirSync(homes[0]);
      for (const pid of readFileSync(join(roots[0], "cgroup.procs"), "utf8").trim().split("\n")) {
        writeFileSync(join(homes[0], "cgroup.procs"), pid);
      }
    },
    remove: () => eventually("the node's cgroups are empty", () => roots.every(removeTree)),
  };
}

function removeTree(dir) {
  if (!existsSync(dir)) return true;
  for (const entry of readdirSync(dir, { withFileTypes: true }))
    if (entry.isDirectory()) removeTree(join(dir, entry.name));
  rmdirSync(dir);
  return true;
}
