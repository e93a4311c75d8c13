// Finds the process that listens on a runtime's socket.

import { readFileSync } from "node:fs";
import { attempt, tolerate } from "../host/failure.ts";
import { realPathOf, withDescriptor } from "../host/files.ts";
import { libc, SOCK_CLOEXEC, socketOption } from "../host/libc.ts";
import { daemonAt } from "../netns/identity.ts";
import { descriptorsOf, PROCESS_ENDED, processName, RUNTIME_DAEMON, readPids } from "../netns/processes.ts";
import type { Daemon } from "../store/record.ts";

const AF_UNIX = 1;
const SOCK_STREAM = 1;
const SOCK_NONBLOCK = 0x800;
const SO_PEERCRED = 17;
const UCRED_BYTES = 12;

const SOCKET_ACTIVATOR = /^systemd(-socket-)?$/;

/**
 * Undefined if the listener cannot be identified. That is safe: a container's absence from this runtime's list then
 * proves nothing.
 */
export function daemonBehind(path: string): Daemon | undefined {
  const pid = attempt(() => listenerPid(path));
  return pid.ok ? daemonAt(pid.value) : undefined;
}

/** False only for a socket whose daemon has certainly ended. */
export function isListening(path: string): boolean {
  const pid = attempt(() => tolerate(["ECONNREFUSED", "ENOENT"], () => listenerPid(path)));
  return !pid.ok || pid.value !== undefined;
}

/**
 * The sockets that systemd holds and no runtime does. systemd keeps listening for a stopped daemon and starts it on the
 * first connection, so this reads /proc and never connects.
 */
export function awaitingActivation(sockets: string[]): string[] {
  const pids = sockets.length > 0 ? readPids() : [];
  const byName = [...Map.groupBy(pids, processName)];
  const pidsNamed = (names: RegExp) => byName.flatMap(([name, sameName]) => (names.test(name) ? sameName : []));
  return pidsNamed(SOCKET_ACTIVATOR).flatMap((activator) => {
    const listeners = unixListenersSeenBy(activator);
    return sockets.filter((socket) => {
      const inodes = listeners.flatMap(({ inode, path }) => (path === realPathOf(socket) ? inode : []));
      const holds = (pid: number) =>
        descriptorsOf(pid)
          .values()
          .some((target) => inodes.includes(target));
      return inodes.length > 0 && holds(activator) && !pidsNamed(RUNTIME_DAEMON).some(holds);
    });
  });
}

function listenerPid(path: string): number {
  const address = Buffer.from(`\0\0${path}\0`);
  address.writeUInt16LE(AF_UNIX);
  return withDescriptor(libc("socket", AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), (socket) => {
    libc("connect", socket, address, address.length);
    return socketOption(socket, SO_PEERCRED, UCRED_BYTES).readInt32LE();
  });
}

/**
 * The listening unix sockets in this process's network namespace, from lines such as:
 * `0000000000000000: 00000002 00000000 00010000 0001 01 21433 /run/docker.sock`
 */
function unixListenersSeenBy(pid: number): { inode: string; path: string }[] {
  const table = tolerate(PROCESS_ENDED, () => readFileSync(`/proc/${pid}/net/unix`, "utf8")) ?? "";
  return [...table.matchAll(/ 00010000 0001 01 +(\d+) (\/.*)$/gm)].map(([, inode, path = ""]) => ({
    inode: `socket:[${inode}]`,
    path: realPathOf(path),
  }));
}
