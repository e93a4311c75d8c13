// A pod's connection that a DNAT sends back out by the link that it came in on.

import { familyOf, inSubnets } from "../cni/address.ts";
import type { Kernel } from "../netfilter/kernel.ts";
import { bridgeSysctlOf } from "../netns/netns.ts";
import type { Facts } from "../verdict/facts.ts";
import { type Stop, sysctlStop } from "./walk.ts";

export interface Turn {
  link: string;
  client: string;
  server: string;
  isSnat: boolean;
}

const drop = (place: string, text: string, fix?: string): Stop => ({ verdict: "drop", step: { place, text, fix } });

export function faultOfTurn({ link, client, server, isSnat }: Turn, facts: Facts, kernel: Kernel): Stop | undefined {
  if (client === server && !isSnat)
    return drop("NAT", "no rule masquerades it, so the pod gets a packet from its own address");
  const bridge = facts.links.find(({ name, kind }) => name === link && kind === "bridge");
  if (!bridge) return undefined;
  const family = familyOf(server);
  if (!kernel.isFiltered(link, family)) {
    // A neighbour answers straight over the bridge, so nothing undoes the DNAT.
    const areNeighbours = facts
      .holdersOf(server)
      .flatMap(({ addresses }) => addresses)
      .some(({ address, prefixLength }) => address === server && inSubnets([`${address}/${prefixLength}`])(client));
    return areNeighbours && !isSnat ? sysctlStop(bridgeSysctlOf(family), 0, 1) : undefined;
  }
  const ports = client === server ? facts.holdersOf(server).flatMap(({ hostLinks }) => hostLinks) : [];
  const port = ports.find(({ master }) => master === bridge.index);
  if (!port || kernel.hairpins(port.name)) return undefined;
  const fault = drop(
    "the pod's link",
    `hairpin mode is off on ${port.name}`,
    `ip link set ${port.name} type bridge_slave hairpin on`,
  );
  // A promiscuous bridge hands the packet to the host, and is meant to stand in for hairpin mode. That does not always work.
  return kernel.isPromiscuous(link) ? { ...fault, verdict: "unknown" } : fault;
}
