// The part of a plugin call that most ADDs never load.

import { chainFingerprint } from "../firewall/fingerprints.ts";
import { attempt } from "../host/attempt.ts";
import { once } from "../host/collections.ts";
import { goodRecords } from "../store/record.ts";
import { networkPolicies, type Policy } from "../sweep/policy.ts";
import { type SweepOptions, sweep } from "../sweep/sweep.ts";
import type { Survey } from "../verdict/inquiry.ts";
import type { Session } from "./session.ts";

const MOST_REMOVALS = 500;

export function sweepFrom(
  session: Session,
  request: Pick<SweepOptions, "calls" | "only" | "whenCrowded">,
): Promise<Survey> {
  const { collectAll } = session.settings;
  // A DEL also takes its chain when nothing jumps to it, under the name that the network had at ADD.
  const del = request.calls?.find(({ verb }) => verb === "DEL");
  const fingerprint = del && chainFingerprint(del.record?.network ?? del.network, del.id);
  const options: SweepOptions = {
    ...request,
    scope: { depth: collectAll ? "entries" : "jumps", fingerprint },
    thorough: false,
    mostRemovals: MOST_REMOVALS,
    withLeases: collectAll,
    policyOf: policiesOf(session),
  };
  return sweep(session, options, session.outcome);
}

/** Other networks' conflists are read only when something of theirs is about to go. */
function policiesOf({ call, settings, store, cni }: Session): (network?: string) => Policy {
  const ofOthers = once(() =>
    attempt(() =>
      networkPolicies(
        cni().configFiles,
        goodRecords(store.readRecords()).filter(({ network }) => network !== call.network),
      ),
    ),
  );
  return (network) => {
    if (settings.mode === "report" || network === call.network) return settings;
    const policies = ofOthers();
    return policies.ok ? policies.value(network) : { mode: "report", collectAll: false };
  };
}
