// Ports that are served without a DNAT rule, by means that a trace cannot follow.

import { type Family, familyOf } from "../cni/address.ts";
import type { CachedAttachment } from "../cni/attachment.ts";
import { takesPorts } from "../cni/conflist.ts";
import { targetOf } from "../netfilter/iptables/listing.ts";
import type { Kernel } from "../netfilter/kernel.ts";
import { IPVS_LINK } from "../services/rules.ts";
import type { Facts } from "../verdict/facts.ts";
import type { Probe } from "./connection.ts";
import type { Ruleset } from "./ruleset.ts";
import { type Stop, stop } from "./step.ts";

export function otherReceiverOf({ address, protocol, port }: Probe, facts: Facts, kernel: Kernel): Stop | undefined {
  const unknown = (place: string, text: string) => stop("unknown", place, text, { isWithoutDnat: true });
  if (nodePortsOfIpvs(facts, kernel, familyOf(address), protocol).includes(port))
    return unknown(
      "IPVS",
      'it is a node port of kube-proxy\'s IPVS mode, which ledger does not follow; see "ipvsadm -Ln"',
    );
  const isAsked = ({ askedFor = [] }: CachedAttachment) =>
    askedFor.some((each) => each.hostPort === port && each.protocol === protocol);
  return facts.cache.some((cached) => isAsked(cached) && isLeftToCilium(cached))
    ? unknown("Cilium", "Cilium may serve it in BPF, which ledger does not read")
    : undefined;
}

/** In IPVS mode, kube-proxy lists its node ports in an ipset. */
export function nodePortsOfIpvs(facts: Facts, { membersOf }: Kernel, family: Family, protocol: string): number[] {
  const set = `KUBE-${family === "ipv6" ? "6-" : ""}NODE-PORT-${protocol === "sctp" ? "SCTP-HASH" : protocol.toUpperCase()}`;
  return (facts.linksNamed(IPVS_LINK).length > 0 && membersOf(set)?.ports) || [];
}

export const hasProxyRules = ({ baseChains, chainAt }: Ruleset): boolean =>
  baseChains.some((base) => {
    if (base.backend === "nftables") return base.table === "kube-proxy";
    const chain = chainAt(base);
    return base.isNat && "rules" in chain && chain.rules.some(({ text }) => targetOf(text) === "KUBE-SERVICES");
  });

/** The pod has hostPorts, and its chain has Cilium, which reads hostPorts from the API, and no plugin that serves them. */
export const isLeftToCilium = ({ conflist, askedFor = [] }: CachedAttachment): boolean =>
  askedFor.length > 0 &&
  conflist?.plugins.some(({ type }) => type.includes("cilium")) === true &&
  !conflist.plugins.some((plugin) => plugin.type !== "ledger" && takesPorts(plugin));
