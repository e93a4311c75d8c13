// Identifies a namespace or a process, so that it is not confused with a later one that reuses its inode or PID.

import { readFileSync, readlinkSync, statSync } from "node:fs";
import { attempt, attemptAsync, okValue } from "../host/failure.ts";
import { shortHash } from "../host/hash.ts";
import type { Daemon } from "../store/record.ts";
import { readLink } from "./links.ts";
import { INITIAL_PID_NAMESPACE, pidInPath } from "./netns.ts";

const INITIAL_PID_NAMESPACE_INODE = 0xeffffffc;

export function inodeOf(pid: number | "self", kind: "net" | "mnt" | "pid" = "net"): number {
  return Number(readlinkSync(`/proc/${pid}/ns/${kind}`).slice(kind.length + 2, -1));
}

/** The inode of the namespace at a path. Undefined if there is none, as when only the empty mount point is left. */
export function inodeAt(path: string): number | undefined {
  const stats = attempt(() => statSync(path));
  return stats.ok && stats.value.dev === statSync("/proc/self/ns/net").dev ? stats.value.ino : undefined;
}

/** When a process started, in hundredths of a second on the boot clock. */
export function startTimeOf(pid: number): number {
  const stat = readFileSync(`/proc/${pid}/stat`, "utf8");
  return Number(stat.slice(stat.lastIndexOf(") ") + 2).split(" ")[19]);
}

export function ownPidNamespace(): string {
  const inode = inodeOf("self", "pid");
  return inode === INITIAL_PID_NAMESPACE_INODE ? INITIAL_PID_NAMESPACE : `${inode}-${startTimeOf(1)}`;
}

/** Undefined for a process that has ended, and for PID 0, which stands for any process outside our PID namespace. */
export function daemonAt(pid: number): Daemon | undefined {
  const command = attempt(() => `${inodeOf(pid, "pid")} ${readFileSync(`/proc/${pid}/cmdline`, "utf8")}`);
  return command.ok ? { pid, command: shortHash(command.value, 16) } : undefined;
}

/** What an ADD records about its sandbox and its caller, so that a later sweep can recognise them. */
export async function inspectSandbox(path: string, hostLink?: string) {
  const link = hostLink ? readLink(hostLink) : undefined;
  const inode = inodeAt(path);
  // A veth already identifies its namespace, so the cookie is read only for a pod without one.
  const needsCookie = inode !== undefined && link?.peerNetnsId === undefined;
  const cookie = needsCookie ? await attemptAsync(async () => (await import("./enter.ts")).cookieAt(path)) : undefined;
  return {
    netns: { path, inode, birth: birthAt(path), cookie: okValue(cookie) },
    link: link && { name: link.name, index: link.index },
    pidNamespace: ownPidNamespace(),
    caller: daemonAt(process.ppid),
  };
}

/** For a /proc path, when its process started. For any other path, when the namespace was mounted there. */
function birthAt(path: string): string | undefined {
  const pid = pidInPath(path);
  return okValue(attempt(() => String(pid ? startTimeOf(pid) : statSync(path).ctimeMs)));
}
