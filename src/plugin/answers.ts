// Turns the result of a sweep into the warnings for each call that it served. No warning means that the sweep has done
// all that the call needs.

import { describePorts, forwardsMissing, overlap } from "../cni/ports.ts";
import { indexBy } from "../host/collections.ts";
import { Failure } from "../host/failure.ts";
import { shortId } from "../host/text.ts";
import type { SweepRequest } from "../store/spool.ts";
import { changesIn, failedRemovalsIn } from "../sweep/results.ts";
import type { SweepResult } from "../sweep/sweep.ts";
import type { Judgement } from "../verdict/judge.ts";
import { nameOf } from "../verdict/owners.ts";
import { blockersOf, contested, type PortRule, portRulesOf } from "../verdict/port-rules.ts";
import { textsIn } from "../verdict/removal.ts";
import { describeTable } from "../writers/rules.ts";
import { unservedWarning } from "./env.ts";

export function answersFrom({ lastPass, results }: SweepResult): (request: SweepRequest) => Failure[] {
  const latest = lastPass.found;
  const removedRules = textsIn(changesIn(lastPass.results, "remove", "done"));
  const reordered = changesIn(lastPass.results, "reorder", "done");
  const entries = portRulesOf(latest, removedRules).flatMap((onPort) =>
    onPort.rules.map((portRule) => ({ portRule, onPort })),
  );
  const entriesAt = indexBy(entries, ({ portRule }) => [portRule.forward.address]);
  const entriesOn = indexBy(entries, ({ onPort }) => [onPort.port]);
  const failed = failedRemovalsIn(results);
  const withheld = results.filter(({ status }) => status === "withheld");
  const failureOf = (id?: string) => failed.find(({ removal }) => removal.id === id)?.failure.message;

  const isWithheld = ({ owner }: Judgement) => withheld.some(({ change }) => change.id === owner.id);

  function whyKept(judgement: Judgement): string {
    const { owner, verdict, reason } = judgement;
    const failure = failureOf(owner.id);
    if (failure) return `which could not be removed: ${failure}`;
    if (owner.held) return "which ledger undo holds";
    if (isWithheld(judgement)) return "which report mode leaves in place";
    if (changesIn(results, "remove", "deferred").some(({ id }) => id === owner.id))
      return "for which a CNI call is under way";
    return verdict === "stale" ? "which the recheck put back" : `whose pod is ${verdict}: ${reason}`;
  }

  /**
   * One warning for each owner of these rules. A retry cannot help if the owner is live or held, has an obstacle to
   * removal, or is in report mode.
   */
  function warnings(
    code: "port-blocked" | "rules-left",
    rules: PortRule[],
    opening: (ports: string) => string,
  ): Failure[] {
    return [...Map.groupBy(rules, ({ judgement }) => judgement)].map(([judgement, owned]) => {
      const { owner, verdict, obstacle } = judgement;
      const ports = describePorts(owned.map(({ forward }) => forward));
      const retry = verdict !== "live" && !owner.held && !obstacle && !isWithheld(judgement);
      return new Failure(code, `${opening(ports)} a rule of ${nameOf(owner)}, ${whyKept(judgement)}`, { retry });
    });
  }

  function answerAdd({ id, addresses }: { id: string; addresses: string[] }): Failure[] {
    // The rules that lead to the pod's addresses: its own, and those of other owners.
    const { own = [], others = [] } = Object.groupBy(addresses.flatMap(entriesAt), ({ portRule }) =>
      portRule.judgement.owner.id === id ? "own" : "others",
    );
    const overtaken = reordered.flatMap(({ ahead, forwards }) => (ahead.some((pod) => pod.id === id) ? forwards : []));
    // For each of the pod's rules, the first rule ahead of it that takes its packets and that no reorder has overtaken.
    const blockers = own.flatMap(({ portRule, onPort }) =>
      blockersOf(portRule, onPort)
        .map((blocker) => ({ ...blocker, forward: contested(blocker, portRule) }))
        .filter(({ forward }) => forwardsMissing([forward], overtaken).length > 0)
        .slice(0, 1)
        .filter(({ judgement, forward }) => judgement.owner.id !== id || !addresses.includes(forward.address)),
    );
    // The backend that was loaded first gets a packet first, and no reorder can change that.
    const inOtherBackend = own.flatMap(({ portRule, onPort }) =>
      entriesOn(onPort.port)
        .filter((other) => describeTable(other.onPort.table) !== describeTable(onPort.table))
        .map((other) => other.portRule)
        .filter(({ forward }) => overlap(forward, portRule.forward) && forward.address !== portRule.forward.address),
    );
    const name = shortId(id);
    return [
      ...warnings("port-blocked", blockers, (ports) => `${ports} of ${name} is blocked by`),
      ...warnings(
        "port-blocked",
        inOtherBackend,
        (ports) => `${ports} of ${name} may be blocked, in another backend, by`,
      ),
      ...warnings(
        "rules-left",
        others.map(({ portRule }) => portRule),
        (ports) => `${name} may get the traffic of ${ports} through`,
      ),
    ];
  }

  return (request) => {
    const { call } = request;
    const [unread] = latest.facts.evidence.rules.failures;
    if (unread) return [unservedWarning(request, unread.why)];
    if (call?.verb === "ADD") return answerAdd(call);
    const failure = call && failureOf(call.id);
    return failure
      ? [new Failure("rules-left", `the rules of ${shortId(call.id)} remain: ${failure}`, { retry: true })]
      : [];
  };
}
