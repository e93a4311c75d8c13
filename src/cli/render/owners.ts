import { describePod } from "../../cni/args.ts";
import { describePort } from "../../cni/ports.ts";
import { describeTable, forwardsOf } from "../../firewall/rules.ts";
import { distinct } from "../../host/collections.ts";
import { abridge } from "../../host/text.ts";
import { type Judgement, VERDICTS } from "../../verdict/judge.ts";
import { handleOf } from "../../verdict/owners.ts";
import type { Removal } from "../../verdict/plan.ts";
import { table } from "./text.ts";

const portsOf = ({ owner }: Judgement) => distinct(forwardsOf(owner.groups).map(describePort));

export function ownerTable(judgements: Judgement[]): string[] {
  if (judgements.length === 0) return [];
  const rows = judgements
    .toSorted((a, b) => VERDICTS.indexOf(a.verdict) - VERDICTS.indexOf(b.verdict))
    .map((judgement) => {
      const { owner, verdict, reason } = judgement;
      return [
        owner.pod ? describePod(owner.pod) : "",
        handleOf(owner),
        owner.network ?? "",
        abridge(portsOf(judgement), 4),
        abridge(owner.addresses, 2),
        verdict,
        owner.held ? `held by ledger undo; ${reason}` : reason,
      ];
    });
  return [...table([["POD", "ID", "NETWORK", "PORTS", "TARGET", "VERDICT", "REASON"], ...rows]), ""];
}

export function ownerJson({ owner, verdict, code, reason, testimony }: Judgement) {
  const { id, network, pod, addresses, held, groups } = owner;
  return {
    id,
    network,
    pod,
    verdict,
    code,
    reason,
    held,
    addresses,
    forwards: forwardsOf(groups),
    chains: distinct(groups.flatMap(({ chain }) => chain ?? [])),
    leases: owner.leases.map(({ address }) => address),
    evidence: testimony,
  };
}

export const testimonyLines = ({ testimony }: Judgement): string[] =>
  table(testimony.map(({ witness, says, reason }) => [witness, says, reason]));

export function removalLines({ tables, leases }: Removal): string[] {
  return [
    ...tables.flatMap((taken) => [
      ...taken.rules.map(({ text }) => `${describeTable(taken)}: ${text}`),
      ...(taken.dropsChain ? [`${describeTable(taken)}: the chain ${taken.dropsChain}`] : []),
    ]),
    ...leases.map(({ network, address }) => `host-local: the lease of ${address} in ${network}`),
  ];
}
