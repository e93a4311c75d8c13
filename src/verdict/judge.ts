import { familyOf } from "../cni/address.ts";
import type { Evidence, Owner, Testimony } from "./evidence.ts";
import { addressesOf, type Facts, factsOf } from "./facts.ts";
import { askAddress, type Holding, holdingOf, isLost } from "./witnesses/address.ts";
import { askCall, releasedByCall } from "./witnesses/call.ts";
import { askProcess, isBeingAdded } from "./witnesses/process.ts";
import { askRecord } from "./witnesses/record.ts";
import { askRuntime } from "./witnesses/runtime.ts";

export const VERDICTS = ["live", "stale", "unsure"] as const;
export type Verdict = (typeof VERDICTS)[number];

export interface Judgement {
  owner: Owner;
  verdict: Verdict;
  reason: string;
  testimony: Testimony[];
  holdings: Holding[];
  /** Addresses whose rules go although the owner is not stale. */
  outdated: string[];
  /** Whether it is the current DEL that condemns the owner, or those addresses. */
  byDel: boolean;
}

export const judge = (owners: Owner[], evidence: Evidence): Judgement[] => [...judgeEach(owners, evidence)];

export function* judgeEach(owners: Owner[], evidence: Evidence): Generator<Judgement> {
  const facts = factsOf(evidence);
  for (const owner of owners) yield judgeOwner(owner, facts);
}

function judgeOwner(unnamed: Owner, facts: Facts): Judgement {
  const owner = { ...unnamed, pod: unnamed.pod ?? facts.listingsOf(unnamed.id)[0]?.sandbox.pod };
  const holdings = owner.addresses.map((address) => holdingOf(address, owner, facts));
  const testimony = [
    askCall(owner, facts),
    askProcess(owner, facts),
    askRecord(owner, holdings, facts),
    askAddress(owner, holdings),
    askRuntime(owner, holdings, facts),
  ].filter((answer) => answer !== undefined);
  const heard = { owner, testimony, holdings, outdated: [], byDel: false };
  const life = testimony.find(({ says }) => says === "alive");
  const death = testimony.find(({ says }) => says === "dead");

  if (owner.obstacle) return { ...heard, verdict: life ? "live" : "unsure", reason: life?.reason ?? owner.obstacle };

  // Runtimes send the DEL while the sandbox still runs, so for this call it outranks life.
  const released = releasedByCall(owner, facts);
  if (released === "everything") {
    const del: Testimony = { witness: "call", says: "dead", reason: "this call is its DEL" };
    return { ...heard, testimony: [del], verdict: "stale", reason: del.reason, byDel: true };
  }
  if (death && !life) return { ...heard, verdict: "stale", reason: death.reason };

  const byDel = released.length > 0;
  const outdated = byDel ? released : replacedAddresses(owner, holdings, facts);
  const kept = { ...heard, outdated, byDel };
  return life
    ? { ...kept, verdict: "live", reason: life.reason }
    : { ...kept, verdict: "unsure", reason: openQuestions(testimony) };
}

/** Life belongs to an attachment: it does not cover an address that the latest ADD replaced. */
function replacedAddresses(owner: Owner, holdings: Holding[], facts: Facts): string[] {
  if (isBeingAdded(owner, facts)) return [];
  const standing = owner.records.filter(facts.isStanding);
  const current = standing.flatMap(addressesOf);
  const isReplaced = (holding: Holding) =>
    standing.some((record) => facts.isConfirmed(record) && record.replaced.includes(holding.address)) ||
    (isLost(holding) && current.some((address) => familyOf(address) === familyOf(holding.address)));
  return holdings
    .filter((holding) => !current.includes(holding.address) && isReplaced(holding))
    .map(({ address }) => address);
}

function openQuestions(testimony: Testimony[]): string {
  const telling = testimony.filter(({ witness }) => witness === "address" || witness === "runtime");
  return (telling.length > 0 ? telling : testimony).map(({ reason }) => reason).join("; ");
}
