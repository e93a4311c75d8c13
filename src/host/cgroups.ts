import { join } from "node:path";
import { namesIn, readIfPresent, readText } from "./files.ts";

const CGROUP_VERSIONS = [
  {
    // 4:memory:/kubepods/pod1f0c/77ab
    member: /^\d+:(?:[^:\n]*,)?memory(?:,[^:\n]*)?:(.*)$/m,
    // 36 32 0:33 / /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory
    mount: /^\S+ \S+ \S+ (\S+) (\S+) .* - cgroup \S+ \S*\bmemory\b/gm,
    limitFile: "memory.limit_in_bytes",
  },
  { member: /^0::(.*)$/m, mount: /^\S+ \S+ \S+ (\S+) (\S+) .* - cgroup2 /gm, limitFile: "memory.max" },
];

/** The lowest memory limit, in bytes, of a process's cgroup and its parents. Throws if the cgroup is not mounted. */
export function readMemoryLimit(pid: number, proc = "/proc"): number {
  const [membership, mountinfo] = [readText(`${proc}/${pid}/cgroup`), readText(`${proc}/self/mountinfo`)];
  for (const { member, mount, limitFile } of CGROUP_VERSIONS) {
    const path = member.exec(membership)?.[1];
    if (path === undefined) continue;
    for (const [, root = "", mountPoint = ""] of mountinfo.matchAll(mount)) {
      const hasProcess = (names: string[]) =>
        readIfPresent(join(mountPoint, ...names, "cgroup.procs"))
          ?.split("\n")
          .includes(`${pid}`);
      const names = candidatesFor(path, root, mountPoint).find(hasProcess);
      if (!names) continue;
      const dirs = [mountPoint, ...names.map((_, last) => join(mountPoint, ...names.slice(0, last + 1)))];
      // The file says "max", or is absent, where a cgroup has no limit.
      const limits = dirs.map((dir) => Number.parseInt(readIfPresent(join(dir, limitFile)) ?? "", 10));
      return Math.min(...limits.filter(Number.isFinite));
    }
    throw new Error(`its cgroup ${path} is not mounted here`);
  }
  return Number.POSITIVE_INFINITY;
}

/**
 * The possible paths of a cgroup below `mountPoint`. The kernel reports the cgroup's path and the mount's root relative
 * to our cgroup namespace. In a pod they read `/../../pod1f0c/77ab` and `/../../../..`, so the first two names of the
 * real path are unknown, and every directory at that depth is a candidate.
 */
function candidatesFor(path: string, root: string, mountPoint: string): string[][] {
  const [names = [], rootNames = []] = [path, root].map((each) => each.split("/").filter(Boolean));
  while (rootNames.length > 0 && rootNames[0] === names[0]) {
    names.shift();
    rootNames.shift();
  }
  if (names.includes("..") || rootNames.some((name) => name !== "..")) return [];
  const childrenOf = (parent: string[]) => namesIn(join(mountPoint, ...parent)).map((name) => [...parent, name]);
  const parents = rootNames.reduce<string[][]>((found) => found.flatMap(childrenOf), [[]]);
  return parents.map((parent) => [...parent, ...names]);
}
