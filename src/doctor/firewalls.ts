// How to open a pod's port in a firewall that a program manages.

import { familyOf } from "../cni/address.ts";
import type { Forward } from "../cni/ports.ts";
import type { Step } from "../trace/walk.ts";

/** Undefined unless it is one of those programs that drops at this step. */
export function openingAt({ place, setBy }: Step, forward: Forward): { manager: string; command: string } | undefined {
  const { protocol, address, containerPort: port } = forward;
  // ufw has no rules for SCTP.
  if ((setBy === "ufw" || / ufw6?-user-forward$/.test(place)) && protocol !== "sctp")
    return { manager: "ufw", command: `ufw route prepend allow proto ${protocol} to ${address} port ${port}` };
  if (setBy !== "Docker") return undefined;
  const [backend = ""] = place.split(" ");
  const iptables = familyOf(address) === "ipv6" ? backend.replace("ip", "ip6") : backend;
  const rules = [`-d ${address} --dport ${port}`, `-s ${address} --sport ${port}`];
  const command = rules.map((rule) => `${iptables} -I DOCKER-USER -p ${protocol} ${rule} -j ACCEPT`).join("; ");
  return { manager: "Docker", command };
}
