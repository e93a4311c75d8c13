// Reads from /proc which ports are listened on in a network namespace.

import { readFileSync } from "node:fs";
import * as z from "zod/mini";
import { addressFrom } from "../cni/address.ts";
import { type HostPort, hostPortSchema } from "../cni/ports.ts";
import { readIfPresent } from "../host/files.ts";
import type { Infer } from "../host/schema.ts";

const TCP_LISTEN = "0A";
const UDP_UNCONNECTED = "07";

interface Listener extends HostPort {
  /** The inode of the socket. */
  inode: number;
}

/** The state inside a pod that decides what happens to an arriving packet. */
export const podSocketsSchema = () => z.object({ listeners: z.array(hostPortSchema()), forwardsIpv4: z.boolean() });
export type PodSockets = Infer<typeof podSocketsSchema>;

/**
 * The listening TCP and unconnected UDP sockets in a process's namespace, from lines such as `0: 0100007F:0050
 * 00000000:0000 0A …`.
 */
export function readListeners(pid: number | "self" = "self"): Listener[] {
  return ["tcp", "tcp6", "udp", "udp6"].flatMap((table) => {
    const protocol = table.slice(0, 3);
    const state = protocol === "tcp" ? TCP_LISTEN : UDP_UNCONNECTED;
    const lines = (readIfPresent(`/proc/${pid}/net/${table}`) ?? "").matchAll(
      new RegExp(String.raw`: (\w+):(\w{4}) \w+:0000 ${state}(?: +\S+){5} +(\d+)`, "g"),
    );
    return [...lines].map(([, address = "", port = "", inode]) => ({
      protocol,
      hostPort: Number.parseInt(port, 16),
      hostIP: /^0+$/.test(address) ? undefined : addressFrom(Buffer.from(address, "hex").swap32()),
      inode: Number(inode),
    }));
  });
}

/** Throws if the process has ended, because its missing socket tables would otherwise look empty. */
export function readPodSockets(pid: number): PodSockets {
  const listeners = readListeners(pid);
  // The sysctl would show our own namespace. This field of `snmp` shows the process's: 1 is on, and 2 is off.
  return { listeners, forwardsIpv4: /^Ip: 1 /m.test(readFileSync(`/proc/${pid}/net/snmp`, "utf8")) };
}
