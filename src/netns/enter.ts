import { constants, openSync } from "node:fs";
import { attempt, tolerate } from "../host/failure.ts";
import { withDescriptor } from "../host/files.ts";
import { libc, socketOption } from "../host/libc.ts";
import { openRtnetlink } from "./links.ts";

const CLONE_NEWNET = 0x40000000;
const SO_NETNS_COOKIE = 71;

/** Lends `use` an rtnetlink socket of another namespace. This thread is in there only while it makes the socket. */
export function withSocketIn<Value>(netns: number, use: (socket: number) => Value): Value {
  const socket = withDescriptor(openSync("/proc/self/ns/net", "r"), (home) => {
    libc("setns", netns, CLONE_NEWNET);
    try {
      return openRtnetlink();
    } finally {
      returnTo(home);
    }
  });
  return withDescriptor(socket, use);
}

/** Whatever ran next would read and change a pod's firewall in place of the node's, so a failure ends the process. */
function returnTo(home: number): void {
  if (!attempt(() => libc("setns", home, CLONE_NEWNET)).ok) process.abort();
}

/** Undefined before Linux 5.14. */
export const cookieOn = (socket: number): string | undefined =>
  tolerate(["ENOPROTOOPT"], () => String(socketOption(socket, SO_NETNS_COOKIE, 8).readBigUInt64LE()));

/** Without blocking, since the path comes from outside and may by now be a FIFO's. */
export const openNetns = (path: string): number => openSync(path, constants.O_RDONLY | constants.O_NONBLOCK);

export const cookieAt = (path: string): string | undefined =>
  withDescriptor(openNetns(path), (netns) => withSocketIn(netns, cookieOn));
