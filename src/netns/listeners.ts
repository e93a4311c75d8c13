import { readFileSync } from "node:fs";
import { addressFrom } from "../cni/address.ts";
import type { HostPort } from "../cni/ports.ts";
import { readIfPresent } from "../host/files.ts";

const [TCP_LISTEN, UDP_UNCONNECTED] = ["0A", "07"];

/** The ports that servers in a process's namespace have. From lines such as `0: 0100007F:0050 00000000:0000 0A …`. */
export function readListeners(pid: number | "self" = "self"): HostPort[] {
  return ["tcp", "tcp6", "udp", "udp6"].flatMap((table) => {
    const [protocol, state] = table.startsWith("tcp") ? ["tcp", TCP_LISTEN] : ["udp", UDP_UNCONNECTED];
    const lines = (readIfPresent(`/proc/${pid}/net/${table}`) ?? "").matchAll(
      new RegExp(`: (\\w+):(\\w{4}) \\w+:0000 ${state} `, "g"),
    );
    return [...lines].map(([, address = "", port = ""]) => ({
      protocol,
      hostPort: Number.parseInt(port, 16),
      hostIP: /^0+$/.test(address) ? undefined : addressFrom(Buffer.from(address, "hex").swap32()),
    }));
  });
}

/** What a pod does with a packet that has got to it. */
export interface Inside {
  listeners: HostPort[];
  forwardsIpv4: boolean;
}

/** Throws if the process has ended, since its tables would then pass for empty. */
export function readInside(pid: number): Inside {
  const listeners = readListeners(pid);
  // The sysctl shows the reader's namespace. This counter shows the process's: 1 is on, and 2 is off.
  return { listeners, forwardsIpv4: /^Ip: 1 /m.test(readFileSync(`/proc/${pid}/net/snmp`, "utf8")) };
}
