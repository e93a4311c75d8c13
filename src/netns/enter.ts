// Opens a netlink socket inside another network namespace, with setns(2).

import { constants, openSync } from "node:fs";
import { attempt, tolerate } from "../host/failure.ts";
import { withDescriptor } from "../host/files.ts";
import { libc, socketOption } from "../host/libc.ts";
import { openRtnetlink } from "./links.ts";

const CLONE_NEWNET = 0x40000000;
const SO_NETNS_COOKIE = 71;

/** Calls `use` with an rtnetlink socket in another namespace. The thread enters it only to create the socket. */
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

/** The cookie of the socket's network namespace. Undefined before Linux 5.14. */
export const cookieOn = (socket: number): string | undefined =>
  tolerate(["ENOPROTOOPT"], () => String(socketOption(socket, SO_NETNS_COOKIE, 8).readBigUInt64LE()));

/** Opens without blocking, because the path comes from outside and may have been replaced by a FIFO. */
export const openNetns = (path: string): number => openSync(path, constants.O_RDONLY | constants.O_NONBLOCK);

export const cookieAt = (path: string): string | undefined =>
  withDescriptor(openNetns(path), (netns) => withSocketIn(netns, cookieOn));

/** Aborts on failure, because later code would read and change a pod's firewall instead of the node's. */
function returnTo(home: number): void {
  if (!attempt(() => libc("setns", home, CLONE_NEWNET)).ok) process.abort();
}
