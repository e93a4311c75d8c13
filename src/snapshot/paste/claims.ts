// What can still be said of pasted rules that are not whole: which pods' rules claim a port, and in which order.

import type { HostPort } from "../../cni/ports.ts";
import { distinctBy } from "../../host/collections.ts";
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

/** Rules that one command printed for one chain, in the form of `iptables -S`. */
export interface Run {
  lines: string[];
  isSorted: boolean;
}

type ClaimingRule = ReturnType<typeof rulesOn>[number];

export function claimsIn(runs: Run[], port: HostPort): PortClaim[] {
  const byRun = runs.map(({ lines, isSorted }) => ({ rules: rulesOn(lines, port), isSorted }));
  /** The order is known only if one run has them all. */
  function collect(keyOf: (rule: ClaimingRule) => string | undefined) {
    const keyed = (rules: ClaimingRule[]) => distinctBy(rules.filter(keyOf), keyOf);
    const all = keyed(byRun.flatMap(({ rules }) => rules));
    const whole = byRun.findLast(({ rules, isSorted }) => !isSorted && keyed(rules).length === all.length);
    return { rules: whole ? keyed(whole.rules) : all, isOrdered: whole !== undefined };
  }
  const jumps = collect(({ target, id }) => (POD_DNAT_CHAINS.test(target) ? `${target} ${id}` : undefined));
  const dnats = collect(({ to }) => to);
  // Rules without a heading may be those of several chains, which are listed by name.
  const ofDnat = ({ chain, id, to }: ClaimingRule): PortClaim =>
    chain === NO_CHAIN
      ? { id, to, isOrdered: false }
      : { chain, id, to, isOrdered: dnats.isOrdered && jumps.rules.length === 0 };
  if (jumps.rules.length === 0) return dnats.rules.map(ofDnat);
  const withoutJump = dnats.rules.filter(
    ({ chain }) => POD_DNAT_CHAINS.test(chain) && !jumps.rules.some(({ target }) => target === chain),
  );
  const ofJump = ({ target, id }: ClaimingRule): PortClaim => {
    const [only, ...others] = dnats.rules.filter(({ chain }) => chain === target);
    return {
      chain: target,
      id,
      to: others.length === 0 ? only?.to : undefined,
      isOrdered: jumps.isOrdered && withoutJump.length === 0,
    };
  };
  return [...jumps.rules.map(ofJump), ...withoutJump.map(ofDnat)];
}

function rulesOn(lines: string[], { protocol, hostPort }: HostPort) {
  return lines.flatMap((line) => {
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
    const id = /\b[\da-f]{64}\b/.exec(line)?.[0];
    return { chain, id, target: setting(/^-j$/) ?? "", to: setting(/^--to-destination$/)?.match(/^.+:\d+$/)?.[0] };
  });
}
