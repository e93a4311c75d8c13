// Prints owners with their verdicts and evidence, and what a removal takes from them.

import { isUnspecified } from "../../cni/address.ts";
import type { Lease } from "../../cni/attachment.ts";
import { describePod } from "../../cni/names.ts";
import { describeForward, describePort } from "../../cni/ports.ts";
import { decidingTestimony } from "../../doctor/advice.ts";
import { distinct } from "../../host/collections.ts";
import { abridge } from "../../host/text.ts";
import { type Judgement, VERDICTS } from "../../verdict/judge.ts";
import { handleOf, nameOf } from "../../verdict/owners.ts";
import { type Removal, textsIn } from "../../verdict/removal.ts";
import { describeTable, forwardsOf } from "../../writers/rules.ts";
import { indent, type Line, table } from "./layout.ts";

const OWNERS_PER_VERDICT = 6;

const portsOf = ({ owner }: Judgement) =>
  distinct(
    owner.ports.map((port) => describePort({ ...port, hostIP: isUnspecified(port.hostIP) ? undefined : port.hostIP })),
  );

export function ownerTable(
  judgements: Judgement[],
  verdictShown = ({ verdict }: Judgement): string => verdict,
): Line[] {
  if (judgements.length === 0) return [];
  const rows = judgements
    .toSorted((a, b) => VERDICTS.indexOf(a.verdict) - VERDICTS.indexOf(b.verdict))
    .map((judgement) => {
      const { owner, reason } = judgement;
      return [
        owner.pod ? describePod(owner.pod) : "",
        handleOf(owner),
        owner.network ?? "",
        abridge(portsOf(judgement), 4),
        abridge(owner.addresses, 2),
        verdictShown(judgement),
        owner.held ? `held by ledger undo; ${reason}` : reason,
      ];
    });
  return [table([["POD", "ID", "NETWORK", "PORTS", "TARGET", "VERDICT", "REASON"], ...rows]), ""];
}

/** Without `--verbose`, only a few of each verdict. */
export function briefOwnerTable(judgements: Judgement[], removed: Removal[], isVerbose: boolean): Line[] {
  const gone = textsIn(removed);
  const goneIds = new Set(removed.flatMap(({ id, network }) => (id ? `${network} ${id}` : [])));
  const isGone = ({ owner }: Judgement) =>
    owner.id
      ? goneIds.has(`${owner.network} ${owner.id}`)
      : owner.groups.some(({ rules }) => rules.some(({ text }) => gone.has(text)));
  const verdictShown = (each: Judgement) => (each.verdict === "stale" && isGone(each) ? "removed" : each.verdict);
  const byVerdict = [...Map.groupBy(judgements, verdictShown)];
  const most = isVerbose ? judgements.length : OWNERS_PER_VERDICT;
  const hidden = byVerdict.flatMap(([verdict, owners]) =>
    owners.length > most ? `${owners.length - most} more ${verdict}` : [],
  );
  const rows = ownerTable(
    byVerdict.flatMap(([, owners]) => owners.slice(0, most)),
    verdictShown,
  );
  return hidden.length > 0 ? rows.toSpliced(-1, 0, `and ${hidden.join(", ")}, which --verbose lists`) : rows;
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

export const testimonyTable = ({ testimony }: Judgement): Line =>
  table(testimony.map(({ witness, says, reason }) => [witness, says, reason]));

export function removalLines({ tables, leases, files = [] }: Removal): string[] {
  return [
    ...tables.flatMap((taken) => [
      ...taken.rules.map(({ text }) => `${describeTable(taken)}: ${text}`),
      ...(taken.dropsChain ? [`${describeTable(taken)}: the chain ${taken.dropsChain}`] : []),
    ]),
    ...leases.map(({ network, address }) => `host-local: the lease of ${address} in ${network}`),
    ...files.map(({ path }) => `the file ${path}`),
  ];
}

/** What a removal takes, in a few words. */
export function describeRemoval({
  forwards,
  tables,
  leases,
  files = [],
}: Pick<Removal, "forwards" | "files"> & { tables: unknown[]; leases: Lease[] }): string {
  const rules = forwards.length === 0 && tables.length > 0 ? ["its rules"] : forwards.map(describeForward);
  return abridge(
    [...rules, ...leases.map(({ address }) => `the lease of ${address}`), ...files.map(({ path }) => path)],
    4,
    ", ",
  );
}

/** The witnesses are listed only with `--verbose`, or if they disagree or leave the owner unsure. */
export function ownerLines(judgement: Judgement, isVerbose: boolean): Line[] {
  const { owner, verdict, reason } = judgement;
  const who = owner.pod ? `${nameOf(owner)} (${handleOf(owner)})` : nameOf(owner);
  const isPlain = !isVerbose && verdict !== "unsure" && decidingTestimony(judgement).length <= 1;
  return [
    `${who} is ${verdict}${owner.held ? " and held" : ""}: ${reason}`,
    ...indent(isPlain ? [] : [testimonyTable(judgement)]),
  ];
}
