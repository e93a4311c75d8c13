// What netavark's two drivers have in common. A network has one chain for the DNAT rules of all its containers, and no
// DNAT rule names its container. So each is a group by itself, which is judged by its target.

import type { Forward } from "../../cni/ports.ts";
import { indexBy } from "../../host/collections.ts";
import { type PlacedRule, portKey, type Rule, type RuleGroup, type Table, type TableRef } from "../rules.ts";

/** Leads a range of ports into a network's chain. */
export interface Jump extends PlacedRule {
  to: string;
  protocol: string;
  first: number;
  last: number;
  hostIP?: string;
  /** Only iptables has it, in a comment. The ID beside it does not tell which DNAT rule is that container's. */
  network?: string;
}

export interface Dnat extends PlacedRule {
  /** One for each port of its range. */
  forwards: [Forward, ...Forward[]];
}

interface Parts extends Pick<Table, "missingSharedRules" | "foreign" | "shared"> {
  jumps: Jump[];
  dnats: Dnat[];
}

export function tableOf(ref: TableRef, { jumps, dnats, ...rest }: Parts): Table {
  const ways = jumps.map((jump) => {
    const { chain, text, position, json } = jump;
    return { jump, via: { chain, text, position, json, role: "jump" } satisfies Rule };
  });
  const waysInto = indexBy(ways, ({ jump }) => [`${jump.to} ${jump.protocol}`]);
  const networks = new Map(jumps.map(({ to, network }) => [to, network]));
  const groups = dnats.map(({ forwards, ...placed }): RuleGroup => {
    const [{ address }] = forwards;
    const rules = forwards.map((forward): Rule => {
      const { protocol, hostPort, hostIP } = forward;
      const way = waysInto(`${placed.chain} ${protocol}`).find(
        ({ jump }) => jump.first <= hostPort && hostPort <= jump.last && (!jump.hostIP || jump.hostIP === hostIP),
      );
      const ports = [portKey(protocol, hostPort)];
      return { ...placed, role: "dnat", address, forward, ports, via: way?.via, isCutOff: !way || undefined };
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
  return { ...ref, ...rest, groups, unclear: new Map() };
}
