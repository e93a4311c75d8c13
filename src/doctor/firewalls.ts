// How to open a pod's port in a firewall that a program manages.

import { type Family, familyOf } from "../cni/address.ts";
import type { Forward } from "../cni/ports.ts";
import type { Step } from "../trace/walk.ts";

/** Undefined unless it is one of those programs that drops at this step. */
export function openingAt({ place, setBy }: Step, forward: Forward): { manager: string; command?: string } | undefined {
  const { protocol, address, containerPort: port } = forward;
  // ufw has no rules for SCTP.
  if ((setBy === "ufw" || / ufw6?-user-forward$/.test(place)) && protocol !== "sctp")
    return { manager: "ufw", command: `ufw route prepend allow proto ${protocol} to ${address} port ${port}` };
  if (/ firewalld_policy_drop /.test(place)) return { manager: "firewalld", command: "firewall-cmd --panic-off" };
  // With StrictForwardPorts it lets no DNAT through but to a port that it forwards itself.
  if (place.endsWith(" firewalld filter_FORWARD_dnat")) {
    const spec = `port=${forward.hostPort}:proto=${protocol}:toport=${port}:toaddr=${address}`;
    return { manager: "firewalld", command: `firewall-cmd --add-forward-port=${spec}` };
  }
  if (place.includes(" firewalld ")) return { manager: "firewalld" };
  if (setBy !== "Docker") return undefined;
  const [backend = ""] = place.split(" ");
  const iptables = iptablesFor(backend, familyOf(address));
  const rules = [`-d ${address} --dport ${port}`, `-s ${address} --sport ${port}`];
  const command = rules.map((rule) => `${iptables} -I DOCKER-USER -p ${protocol} ${rule} -j ACCEPT`).join("; ");
  return { manager: "Docker", command };
}

export const iptablesFor = (backend: string, family: Family): string =>
  family === "ipv6" ? backend.replace("ip", "ip6") : backend;
