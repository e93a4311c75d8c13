// Who is behind a runtime's socket.

import { readdirSync, readFileSync, readlinkSync } from "node:fs";
import { attempt, type FailureCode, tolerate } from "../host/failure.ts";
import { realPathOf, withDescriptor } from "../host/files.ts";
import { libc, SOCK_CLOEXEC, socketOption } from "../host/libc.ts";
import { daemonAt } from "../netns/identity.ts";
import { ENDED, processName, RUNTIME_DAEMON, readPids } from "../netns/processes.ts";
import type { Daemon } from "../store/record.ts";

const AF_UNIX = 1;
const SOCK_STREAM = 1;
const SOCK_NONBLOCK = 0x800;
const SO_PEERCRED = 17;
const UCRED_BYTES = 12;

function listenerPid(path: string): number {
  const address = Buffer.from(`\0\0${path}\0`);
  address.writeUInt16LE(AF_UNIX);
  return withDescriptor(libc("socket", AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), (socket) => {
    libc("connect", socket, address, address.length);
    return socketOption(socket, SO_PEERCRED, UCRED_BYTES).readInt32LE();
  });
}

/** The process that listens on a socket, if we can tell. Not knowing only makes its silence count for nothing. */
export function daemonBehind(path: string): Daemon | undefined {
  const pid = attempt(() => listenerPid(path));
  return pid.ok ? daemonAt(pid.value) : undefined;
}

/** False only for a socket whose daemon has certainly ended. */
export function isListening(path: string): boolean {
  const pid = attempt(() => tolerate(["ECONNREFUSED", "ENOENT"], () => listenerPid(path)));
  return !pid.ok || pid.value !== undefined;
}

// systemd goes on listening for a daemon that was stopped, and starts it for whoever connects.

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
