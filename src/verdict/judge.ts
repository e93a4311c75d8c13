// Asks the witnesses about an owner, and reaches the verdict: live on any proof of life, else stale on any proof of
// death, else unsure.

import { distinct } from "../host/collections.ts";
import { isByDaemon } from "../writers/writers.ts";
import { type AddressUse, useOf } from "./address-use.ts";
import { processBlindSpot } from "./coverage.ts";
import { type CurrentCall, unread } from "./evidence.ts";
import type { Facts } from "./facts.ts";
import { interfacesOf, type OwnerState } from "./interfaces.ts";
import { obstacleOf } from "./obstacles.ts";
import { outdatedAddresses } from "./outdated.ts";
import type { Owner } from "./owners.ts";
import { because, type Reason, type Testimony, witnessNamed } from "./reason.ts";
import { askAddress } from "./witnesses/address.ts";
import { askCall, releaseOf } from "./witnesses/call.ts";
import { askDaemon } from "./witnesses/daemon.ts";
import { askProcess } from "./witnesses/process.ts";
import { askRecord } from "./witnesses/record.ts";
import { askRuntime } from "./witnesses/runtime.ts";

export const VERDICTS = ["live", "stale", "unsure"] as const;
export type Verdict = (typeof VERDICTS)[number];

export interface Judgement extends OwnerState, Reason {
  verdict: Verdict;
  testimony: Testimony[];
  uses: AddressUse[];
  /** Why no sweep may remove anything of this owner. */
  obstacle?: Reason;
  /** The addresses whose rules should be removed although the owner is not stale. */
  outdated: string[];
  /** The DEL call that makes the owner stale, or its addresses outdated. */
  del?: CurrentCall;
}

export function judge(owner: Owner, facts: Facts): Judgement {
  const interfaces = interfacesOf(owner, facts);
  const subject = {
    owner,
    interfaces,
    isDetached: interfaces.every((each) => each.isDetached),
    blindSpot: processBlindSpot(owner, facts),
  };
  const uses = owner.addresses.map((address) => useOf(address, subject, facts));
  const byDaemon = owner.groups.find(isByDaemon);
  const testimony = byDaemon
    ? [askDaemon(byDaemon, facts)]
    : [
        askCall(subject, facts),
        askProcess(subject, facts),
        askRecord(subject, uses, facts),
        askAddress(subject, uses, facts),
        askRuntime(subject, uses, facts),
      ].filter((answer) => answer !== undefined);
  const life = testimony.find(({ says }) => says === "alive");
  const death = testimony.find(({ says }) => says === "dead");
  const conclude = (verdict: Verdict, { code, reason }: Reason, more?: Partial<Judgement>): Judgement => ({
    ...subject,
    verdict,
    code,
    reason,
    testimony,
    uses,
    outdated: [],
    ...more,
  });
  const keep = (doubt: Reason, more?: Partial<Judgement>) => conclude(life ? "live" : "unsure", life ?? doubt, more);

  const obstacle = obstacleOf(owner, facts);
  if (obstacle) return keep(obstacle, { obstacle });

  // Runtimes send the DEL while the sandbox still runs, so the DEL outranks any proof of life.
  const release = releaseOf(owner, facts);
  if (release?.addresses === "all") {
    const del = witnessNamed("call").dead(because("own-del", "this call is its DEL"));
    return conclude("stale", del, { testimony: [del], del: release.call });
  }
  const released = release && { outdated: release.addresses, del: release.call };

  // An unread ledger may have a hold on this owner, or the record that proves it alive.
  const noLedger = unread(facts.evidence, "ledger");
  if (noLedger) return keep(noLedger, released);

  if (death && !life) return conclude("stale", death);
  return keep(whyUnsure(testimony), released ?? { outdated: outdatedAddresses(subject, uses, facts) });
}

/**
 * One verdict for each container. A pod under Multus is an owner on each of its networks. It is live if any of those
 * owners is, and stale only if all are.
 */
export function verdictsByContainer(judgements: Judgement[]): Verdict[] {
  return [...Map.groupBy(judgements, ({ owner }) => owner.id ?? owner).values()].map(
    (ofContainer) =>
      (["live", "unsure"] as const).find((wanted) => ofContainer.some(({ verdict }) => verdict === wanted)) ?? "stale",
  );
}

/** Gives the reasons of the address and runtime witnesses, or of all witnesses if neither of those answered. */
function whyUnsure(testimony: Testimony[]): Reason {
  const preferred = testimony.filter(({ witness }) => witness === "address" || witness === "runtime");
  const doubts = preferred.length > 0 ? preferred : testimony;
  return because(doubts[0]?.code ?? "no-record", distinct(doubts.map(({ reason }) => reason)).join("; "));
}
