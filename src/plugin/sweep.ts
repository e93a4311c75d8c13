// The part of a plugin call that most ADDs never load.

import { readConfigFiles } from "../cni/conflists.ts";
import type { Forward } from "../cni/ports.ts";
import { detectPlatform } from "../config/platforms.ts";
import { chainFingerprint } from "../firewall/fingerprints.ts";
import { attempt } from "../host/attempt.ts";
import { installation } from "../store/notes.ts";
import { goodRecords, readRecordFiles } from "../store/records.ts";
import { reclaim } from "../sweep/put-back.ts";
import { openNode } from "../sweep/real-node.ts";
import { type ReconcileOptions, reconcile } from "../sweep/reconcile.ts";
import type { Policy, Sweep } from "../sweep/sweep.ts";
import { networkPolicies } from "../verdict/policy.ts";
import type { Session } from "./session.ts";

const MOST_REMOVALS = 500;

type Scope = Pick<ReconcileOptions, "call" | "only" | "whenCrowded" | "isRoutine">;

export async function sweepFrom(session: Session, scope: Scope): Promise<Sweep> {
  const { settings, outcome } = session;
  const { call } = scope;
  // A DEL also takes its chain when nothing jumps to it, under the name that the network had at ADD.
  const fingerprint =
    call?.verb === "DEL" ? chainFingerprint(call.record?.network ?? call.network, call.id) : undefined;
  const result = await reconcile(session, {
    ...scope,
    reach: { depth: settings.collectAll ? "entries" : "jumps", fingerprint },
    thorough: false,
    mostRemovals: MOST_REMOVALS,
    withLeases: settings.collectAll,
    policyOf: policiesOf(session),
  });
  outcome.failed = result.failed;
  outcome.problems.push(...result.problems);
  outcome.warnings.push(...result.warnings);
  return result;
}

export function reclaimFrom(session: Session, expected: Forward[]): Promise<void> {
  return reclaim(openNode(session, { depth: "jumps" }), session.call.id, expected, session.outcome);
}

/** Other networks' conflists are read only when something of theirs is about to go. */
function policiesOf({ call, settings }: Session): (network?: string) => Policy {
  let ofOthers: ((network?: string) => Policy) | undefined;
  const readOthers = () => {
    const confDir = installation.read(settings.dataDir, "current")?.confDir ?? detectPlatform().confDir;
    const records = goodRecords(readRecordFiles(settings.dataDir)).filter(({ network }) => network !== call.network);
    return networkPolicies(readConfigFiles(confDir), records);
  };
  return (network) => {
    if (settings.mode === "report" || network === call.network) return settings;
    if (!ofOthers) {
      const read = attempt(readOthers);
      ofOthers = read.ok ? read.value : () => ({ mode: "report", collectAll: false });
    }
    return ofOthers(network);
  };
}
