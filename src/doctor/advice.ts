// Wording that several findings and commands share: evidence lines, fixes, and the names of ports and chains.

import { familyOf } from "../cni/address.ts";
import { describePort, type Forward } from "../cni/ports.ts";
import type { Chain } from "../config/chains.ts";
import { distinctBy } from "../host/collections.ts";
import { advice, command, type Fix } from "../host/fix.ts";
import type { Facts } from "../verdict/facts.ts";
import type { Judgement } from "../verdict/judge.ts";
import { handleOf, hasHostPorts, type Owner } from "../verdict/owners.ts";
import type { ReasonCode, Testimony } from "../verdict/reason.ts";
import { describeTable } from "../writers/rules.ts";
import { writerOf } from "../writers/writers.ts";

const ADVICE_BY_CAUSE: [ReasonCode, string][] = [
  ["source-failed", "fix the source that cannot be read"],
  ["runtime-failed", "bring the runtime back, or leave it out with --runtime-endpoint"],
  ["maybe-manual", "if somebody added that rule, move it to a chain of its own"],
  ["port-moved", "wait until that container is removed"],
  ["out-of-sight", "run ledger on the host itself"],
];

export const RESTART_PROXY = "restart kube-proxy on this node";

export const GC = command`ledger gc`;
export const GC_ALL = command`ledger gc --all`;

export const FIX_NAT_TABLE = "fix the nat table, which iptables calls incompatible; ledger doctor says how";

/** The first witness for each side. The others agree with one of them, or know nothing. */
export const decidingTestimony = ({ testimony }: Judgement): Testimony[] =>
  distinctBy(
    testimony.filter(({ says }) => says !== "unknown"),
    ({ says }) => says,
  );

/** The witnesses' testimony as lines of evidence. `prefix` names the owner that they are about. */
export function evidenceOf(judgement: Judgement, prefix = ""): { evidence: string[]; details: string[] } {
  const lines = (testimonies: Testimony[]) =>
    testimonies.map(({ witness, says, reason }) => `${prefix}${witness}: ${says}, ${reason}`);
  const { testimony } = judgement;
  const shown = decidingTestimony(judgement);
  return { evidence: lines(testimony), details: lines(testimony.filter((each) => !shown.includes(each))) };
}

const forceCommand = (owner: Owner): Fix =>
  hasHostPorts(owner)
    ? command`ledger gc --id ${handleOf(owner)} --force`
    : command`ledger gc --id ${handleOf(owner)} --force --all`;

const forceAdvice = (owner: Owner) => `if you know that it is dead, run "${forceCommand(owner).fix}"`;

/** A forced gc takes a live pod's rules too, so it is a command only for an owner that is proven dead. */
export const fixForHeld = ({ owner, verdict }: Judgement): Fix =>
  verdict === "stale" ? forceCommand(owner) : advice(`its next ADD or DEL ends the hold; or ${forceAdvice(owner)}`);

/** Whether iptables cannot list some of the owner's rules, so that not even a forced gc can remove them. */
export const isInIncompatibleTable = ({ groups }: Owner, { evidence }: Facts): boolean =>
  groups.some(
    (group) =>
      group.doubts.length > 0 &&
      evidence.rules.tables.some((table) => table.isIncompatible && describeTable(table) === describeTable(group)),
  );

/** What the operator can do about an owner whose verdict is unsure. */
export function adviceForUnsure({ owner, obstacle, code, testimony }: Judgement, facts: Facts): string {
  if (isInIncompatibleTable(owner, facts)) return FIX_NAT_TABLE;
  const force = forceAdvice(owner);
  if (obstacle) return force;
  const [removal] = owner.groups.flatMap((group) => writerOf(group).howToRemove?.(owner.id) ?? []);
  if (code === "address-idle" && removal) return `${removal}; or ${force}`;
  const codes = [code, ...testimony.map((each) => each.code)];
  const [, advice = "wait for the pod to start, or for its DEL"] =
    ADVICE_BY_CAUSE.find(([cause]) => codes.includes(cause)) ?? [];
  return `${advice}; or ${force}`;
}

export const portOf = (forward: Forward): string =>
  `${describePort(forward)}${familyOf(forward.address) === "ipv6" && !forward.hostIP ? " (IPv6)" : ""}`;

export const installCommand = ({ isActive, name }: Chain): Fix =>
  isActive ? command`ledger install` : command`ledger install --network ${name}`;

export const describeChain = ({ path, plugins, dropIns }: Chain): string =>
  `${path}${dropIns.length > 0 ? ", with its drop-ins," : ""} chains ${plugins.map(({ type }) => type).join(", ")}`;
