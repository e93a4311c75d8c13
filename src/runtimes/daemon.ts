import { attempt, tolerate } from "../host/failure.ts";
import { withDescriptor } from "../host/files.ts";
import { libc, SOCK_CLOEXEC, socketOption } from "../host/libc.ts";
import { daemonAt } from "../netns/identity.ts";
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
