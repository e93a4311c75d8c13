import { join } from "node:path";
import { namesIn, readIfPresent, readText } from "./files.ts";

const VERSIONS = [
  {
    // 4:memory:/kubepods/pod1f0c/77ab
    member: /^\d+:(?:[^:\n]*,)?memory(?:,[^:\n]*)?:(.*)$/m,
    // 36 32 0:33 / /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory
    mount: /^\S+ \S+ \S+ (\S+) (\S+) .* - cgroup \S+ \S*\bmemory\b/gm,
    limitFile: "memory.limit_in_bytes",
  },
  { member: /^0::(.*)$/m, mount: /^\S+ \S+ \S+ (\S+) (\S+) .* - cgroup2 /gm, limitFile: "memory.max" },
];

/** In bytes, the lowest limit of the process's cgroup and its parents. Throws if that cgroup cannot be found. */
export function readMemoryLimit(pid: number, proc = "/proc"): number {
  const [membership, mountinfo] = [readText(`${proc}/${pid}/cgroup`), readText(`${proc}/self/mountinfo`)];
  for (const { member, mount, limitFile } of VERSIONS) {
    const path = member.exec(membership)?.[1];
    if (path === undefined) continue;
    for (const [, root = "", top = ""] of mountinfo.matchAll(mount)) {
      const hasProcess = (names: string[]) =>
        readIfPresent(join(top, ...names, "cgroup.procs"))
          ?.split("\n")
          .includes(`${pid}`);
      const names = candidatesFor(path, root, top).find(hasProcess);
      if (!names) continue;
      const dirs = [top, ...names.map((_, last) => join(top, ...names.slice(0, last + 1)))];
      // The file says "max", or is absent, where a cgroup has no limit.
      const limits = dirs.map((dir) => Number.parseInt(readIfPresent(join(dir, limitFile)) ?? "", 10));
      return Math.min(...limits.filter(Number.isFinite));
    }
    throw new Error(`its cgroup ${path} is not mounted here`);
  }
  return Number.POSITIVE_INFINITY;
}

/**
 * The paths below the mount point `top` that a cgroup may have. The kernel gives its path and the mount's root relative
 * to our cgroup namespace. In a pod they read `/../../pod1f0c/77ab` and `/../../../..`, which omits the first two names.
 */
function candidatesFor(path: string, root: string, top: string): string[][] {
  const [names = [], rootNames = []] = [path, root].map((each) => each.split("/").filter(Boolean));
  while (rootNames.length > 0 && rootNames[0] === names[0]) for (const each of [names, rootNames]) each.shift();
  if (names.includes("..") || rootNames.some((name) => name !== "..")) return [];
  const childrenOf = (parent: string[]) => namesIn(join(top, ...parent)).map((name) => [...parent, name]);
  const parents = rootNames.reduce<string[][]>((found) => found.flatMap(childrenOf), [[]]);
  return parents.map((parent) => [...parent, ...names]);
}
