// Builds a `Table` from netavark's parsed rules, for either backend. A network has one chain for the DNAT rules of all
// its containers, and no DNAT rule names its container. So each DNAT rule is a group of its own, which is judged by its
// target address.

import type { Forward, HostPort } from "../../cni/ports.ts";
import { indexBy } from "../../host/collections.ts";
import { type PlacedRule, portKey, type Rule, type RuleGroup, type Table, type TableRef } from "../rules.ts";

/** A rule that sends a range of ports into a network's chain. */
export interface Jump extends PlacedRule {
  to: string;
  protocol: string;
  first: number;
  last: number;
  hostIP?: string;
  /**
   * `network` and `id` are known only in iptables, from the comment. The ID does not show which DNAT rule belongs to
   * that container.
   */
  network?: string;
  id?: string;
}

export interface Dnat extends PlacedRule {
  /** One for each port of its range. */
  forwards: [Forward, ...Forward[]];
}

interface Parts extends Pick<Table, "missingSharedRules" | "foreign" | "shared"> {
  jumps: Jump[];
  dnats: Dnat[];
}

/** Whether the jump leads this port's packets to a rule in that chain. */
export function leadsTo({ to, protocol, first, last, hostIP }: Jump, chain: string, port?: HostPort): boolean {
  const isInRange = port?.protocol === protocol && first <= port.hostPort && port.hostPort <= last;
  return to === chain && isInRange && (!hostIP || hostIP === port.hostIP);
}

export function tableOf(ref: TableRef, { jumps, dnats, ...rest }: Parts): Table {
  const jumpRules = jumps.map((jump) => {
    const { chain, text, position, json } = jump;
    return { jump, via: { chain, text, position, json, role: "jump" } satisfies Rule };
  });
  const jumpsForPort = indexBy(jumpRules, ({ jump: { protocol, first, last } }) =>
    Array.from({ length: last - first + 1 }, (_, offset) => portKey(protocol, first + offset)),
  );
  const groupsBehind = new Map(jumps.map((jump) => [jump, new Set<number>()]));
  const networks = new Map(jumps.map(({ to, network }) => [to, network]));
  const groups = dnats.map(({ forwards, ...placed }, index): RuleGroup => {
    const [{ address }] = forwards;
    const rules = forwards.map((forward): Rule => {
      const port = portKey(forward.protocol, forward.hostPort);
      const leadingHere = jumpsForPort(port).filter(({ jump }) => leadsTo(jump, placed.chain, forward));
      for (const { jump } of leadingHere) groupsBehind.get(jump)?.add(index);
      const [firstJump] = leadingHere;
      return {
        ...placed,
        role: "dnat",
        address,
        forward,
        ports: [port],
        via: firstJump?.via,
        isCutOff: !firstJump || undefined,
      };
    });
    return {
      ...ref,
      network: networks.get(placed.chain),
      purpose: "hostport",
      target: address,
      isShared: true,
      rules,
      doubts: [],
    };
  });
  const networkJumps = [...groupsBehind].map(([{ chain, text, position, json, id, network }, behind]) => ({
    chain,
    text,
    position,
    json,
    id,
    network,
    leadsTo: [...behind],
  }));
  return { ...ref, ...rest, groups, networkJumps, unclear: new Map() };
}
