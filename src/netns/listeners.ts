import { addressFrom } from "../cni/address.ts";
import type { HostPort } from "../cni/ports.ts";
import { readIfPresent } from "../host/files.ts";

const [TCP_LISTEN, UDP_UNCONNECTED] = ["0A", "07"];

/** The ports that servers in our own namespace have. From lines such as `0: 0100007F:0050 00000000:0000 0A …`. */
export function readListeners(): HostPort[] {
  return ["tcp", "tcp6", "udp", "udp6"].flatMap((table) => {
    const [protocol, state] = table.startsWith("tcp") ? ["tcp", TCP_LISTEN] : ["udp", UDP_UNCONNECTED];
    const lines = (readIfPresent(`/proc/self/net/${table}`) ?? "").matchAll(
      new RegExp(`: (\\w+):(\\w{4}) \\w+:0000 ${state} `, "g"),
    );
    return [...lines].map(([, address = "", port = ""]) => ({
      protocol,
      hostPort: Number.parseInt(port, 16),
      hostIP: /^0+$/.test(address) ? undefined : addressFrom(Buffer.from(address, "hex").swap32()),
    }));
  });
}
