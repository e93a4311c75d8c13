// What can still be said of pasted rules that are not whole: which pods' rules claim a port, and in which order.

import type { HostPort } from "../../cni/ports.ts";
import { distinct, distinctBy } from "../../host/collections.ts";
import { optionsIn, POD_DNAT_CHAINS } from "../../netfilter/iptables/listing.ts";
import { NO_CHAIN } from "./listings.ts";

export interface PortClaim {
  /** The pod's chain. */
  chain?: string;
  id?: string;
  /** The target of its DNAT. */
  to?: string;
  /** False if the text does not show which claim a packet meets first. */
  isOrdered: boolean;
}

export interface Fragment {
  /** Why the rules cannot be followed, each with the command to run. */
  faults: string[];
  claimsOn(port: HostPort): PortClaim[];
}

/** `lines` are in the form of `iptables -S`. */
export function claimsIn(lines: string[], { protocol, hostPort }: HostPort): PortClaim[] {
  const rules = lines.flatMap((line) => {
    const options = optionsIn(line).filter(({ isNegated }) => !isNegated);
    const setting = (name: RegExp) => options.find((option) => name.test(option.name))?.values[0];
    const ranges =
      setting(/^--dports?$/)
        ?.split(",")
        .map((range) => range.split(":").map(Number)) ?? [];
    if (
      setting(/^-p$/) !== protocol ||
      !ranges.some(([first = 0, last = first]) => first <= hostPort && hostPort <= last)
    )
      return [];
    const [, chain = ""] = line.split(" ");
    const id = /\b[\da-f]{64}\b/.exec(setting(/^--comment$/) ?? "")?.[0];
    return { chain, id, target: setting(/^-j$/) ?? "", to: setting(/^--to-destination$/) };
  });
  const jumps = distinctBy(
    rules.filter(({ target }) => POD_DNAT_CHAINS.test(target)),
    ({ target, id }) => `${target} ${id}`,
  );
  const dnats = distinctBy(
    rules.filter(({ to }) => to),
    ({ to }) => to,
  );
  if (jumps.length > 0)
    return jumps.map(({ target, id }) => {
      const [only, ...others] = dnats.filter(({ chain }) => chain === target);
      return { chain: target, id, to: others.length === 0 ? only?.to : undefined, isOrdered: true };
    });
  // Chains are listed by name, so only rules of one chain are in the order in which a packet meets them.
  const chains = distinct(dnats.map(({ chain }) => chain));
  const isOrdered = chains.length === 1 && chains[0] !== NO_CHAIN;
  return dnats.map(({ chain, id, to }) => ({ chain: chain === NO_CHAIN ? undefined : chain, id, to, isOrdered }));
}
