// What a sweep has to tell one of the calls that it served.

import { describePorts } from "../cni/ports.ts";
import { indexBy } from "../host/collections.ts";
import { shortId } from "../host/text.ts";
import type { SweepAnswer, SweepRequest } from "../store/queue.ts";
import type { Outcome } from "../sweep/outcome.ts";
import type { Contender } from "../verdict/contests.ts";
import { contestsOf } from "../verdict/contests.ts";
import type { Survey } from "../verdict/inquiry.ts";
import type { Judgement } from "../verdict/judge.ts";
import { nameOf } from "../verdict/owners.ts";
import { unserved } from "./queue.ts";

/** `latest` is the node before the last removals in `outcome`. */
export function answersFrom(latest: Survey, outcome: Outcome): (request: SweepRequest) => SweepAnswer {
  const putBack = new Set(outcome.putBack.map(({ tables }) => tables));
  const gone = outcome.removed
    .flatMap(({ tables }) => (putBack.has(tables) ? [] : tables))
    .flatMap(({ rules }) => rules.map(({ text }) => text));
  const contenders = contestsOf(latest, new Set(gone)).flatMap((contest) => contest.contenders);
  const contendersOf = indexBy(contenders, ({ judgement }) => [judgement.owner.id]);
  const failureOf = (id?: string) => outcome.failed.find(({ removal }) => removal.id === id)?.trouble.reason;

  function whyKept(judgement: Judgement): string {
    const { owner, verdict, reason } = judgement;
    const failure = failureOf(owner.id);
    if (failure) return `which could not be removed: ${failure}`;
    if (owner.held) return "which ledger undo holds";
    if (outcome.withheld.some(({ id }) => id === owner.id)) return "which report mode leaves in place";
    return verdict === "stale" ? "which a second look put back" : `whose pod is ${verdict}: ${reason}`;
  }

  function blockedPorts({ id, addresses }: { id: string; addresses: string[] }): SweepAnswer {
    const isOwn = ({ judgement, forward }: Contender) =>
      judgement.owner.id === id && addresses.includes(forward.address);
    const lost = contendersOf(id).flatMap((own) => {
      const { forward, beatenBy } = own;
      if (!isOwn(own) || !beatenBy || isOwn(beatenBy)) return [];
      // A rule for one host address blocks the port at that address alone.
      return { port: { ...forward, hostIP: forward.hostIP ?? beatenBy.forward.hostIP }, to: beatenBy.judgement };
    });
    return [...Map.groupBy(lost, ({ to }) => to)].map(([blocker, blocked]) => ({
      code: "port-blocked",
      reason: `${describePorts(blocked.map(({ port }) => port))} of ${shortId(id)} is blocked by a rule of ${nameOf(blocker.owner)}, ${whyKept(blocker)}`,
    }));
  }

  return (request) => {
    const { call } = request;
    const [unread] = latest.facts.evidence.rules.failures;
    if (unread) return unserved(request, unread.why);
    if (call?.verb === "ADD") return blockedPorts(call);
    const failure = call && failureOf(call.id);
    return failure ? [{ code: "rules-left", reason: `the rules of ${shortId(call.id)} remain: ${failure}` }] : [];
  };
}
