import { readFileSync } from "node:fs";
import { attempt, tolerate } from "../host/failure.ts";
import { inodeOf } from "./identity.ts";
import type { ProcessScan } from "./netns.ts";
import { ENDED } from "./processes.ts";

export interface NetnsMount {
  inode: number;
  /** As the mounting process sees it. */
  path: string;
}

/** With a process through whose root it can be reached. */
export interface SeenMount extends NetnsMount {
  pid: number;
}

/** From every mount namespace, not only ours: we may run in a container, and a runtime may keep its mounts private. */
export function readNetnsMounts({ namespaces, hostPids }: ProcessScan): SeenMount[] {
  const pids = [...hostPids, ...namespaces.flatMap((netns) => netns.pids)].sort((a, b) => a - b);
  const seen = new Set<number>();
  return pids.flatMap((pid) => {
    const mountNamespace = attempt(() => inodeOf(pid, "mnt"));
    // Our own list is always read, because under chroot it differs from that of others in our mount namespace.
    if (mountNamespace.ok && seen.has(mountNamespace.value) && pid !== process.pid) return [];
    const mountinfo = tolerate(ENDED, () => readFileSync(`/proc/${pid}/mountinfo`, "utf8"));
    if (mountinfo === undefined) return [];
    if (mountNamespace.ok) seen.add(mountNamespace.value);
    return parseNetnsMounts(mountinfo).map((mount) => ({ ...mount, pid }));
  });
}

/** From lines such as `36 25 0:4 net:[4026532281] /run/netns/cni-1f0c rw shared:1 - nsfs nsfs rw`. */
export function parseNetnsMounts(mountinfo: string): NetnsMount[] {
  return [...mountinfo.matchAll(/^\d+ \d+ \d+:\d+ net:\[(\d+)\] ([^ \n]+) [^\n]* - nsfs /gm)].map(
    ([, inode, path = ""]) => ({
      inode: Number(inode),
      path: path.replace(/\\([0-7]{3})/g, (_, octal: string) => String.fromCharCode(Number.parseInt(octal, 8))),
    }),
  );
}
