// systemd goes on listening for a daemon that was stopped, and starts it for whoever connects.

import { readdirSync, readFileSync, readlinkSync } from "node:fs";
import { type FailureCode, tolerate } from "../host/failure.ts";
import { realPathOf } from "../host/files.ts";
import { ENDED, processName, RUNTIME_DAEMON, readPids } from "../netns/processes.ts";

const ACTIVATOR = /^systemd(-socket-)?$/;

/** Those of the sockets that systemd holds and no runtime does. It is told from /proc, since even a connect is too much. */
export function awaitingActivation(sockets: string[]): string[] {
  const pids = sockets.length > 0 ? readPids() : [];
  const byName = [...Map.groupBy(pids, processName)];
  const named = (names: RegExp) => byName.flatMap(([name, own]) => (names.test(name) ? own : []));
  return named(ACTIVATOR).flatMap((activator) => {
    const listeners = listenersBeside(activator);
    return sockets.filter((socket) => {
      const inodes = listeners.flatMap(({ inode, path }) => (path === realPathOf(socket) ? inode : []));
      const holds = (pid: number) => holdsAny(pid, inodes);
      return inodes.length > 0 && holds(activator) && !named(RUNTIME_DAEMON).some(holds);
    });
  });
}

/** From lines such as `0000000000000000: 00000002 00000000 00010000 0001 01 21433 /run/docker.sock`. */
function listenersBeside(pid: number): { inode: string; path: string }[] {
  const table = tolerate(ENDED, () => readFileSync(`/proc/${pid}/net/unix`, "utf8")) ?? "";
  return [...table.matchAll(/ 00010000 0001 01 +(\d+) (\/.*)$/gm)].map(([, inode, path = ""]) => ({
    inode: `socket:[${inode}]`,
    path: realPathOf(path),
  }));
}

function holdsAny(pid: number, sockets: string[]): boolean {
  const unreadable: FailureCode[] = [...ENDED, "EACCES"];
  const descriptors = tolerate(unreadable, () => readdirSync(`/proc/${pid}/fd`)) ?? [];
  return descriptors.some((fd) =>
    sockets.includes(tolerate(unreadable, () => readlinkSync(`/proc/${pid}/fd/${fd}`)) ?? ""),
  );
}
