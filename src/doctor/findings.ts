// The table of all kinds of finding, and the types with which a check reports them.

import type { Pod } from "../cni/names.ts";
import type { Forward, HostPort } from "../cni/ports.ts";
import { attempt, Failure, type Reading } from "../host/failure.ts";
import type { Fix } from "../host/fix.ts";
import type { Snapshot, SnapshotValues } from "../snapshot/sources.ts";
import type { Survey } from "../verdict/survey.ts";

interface FindingKind {
  /** The `reason` of its Kubernetes Events and node conditions. */
  reason: string;
  /** The alert in deploy/alerts.yaml that it fires. */
  alert?: string;
  /** A live pod does not get the packets of its hostPort. */
  isDeadPort?: true;
  /** A runtime does not call `ledger` after portmap, or the chain cannot run at all. */
  unprotects?: true;
  /** One container causes the finding. Its other findings with this flag have the same fix, and are shown together. */
  isPerOwner?: true;
  /** Only a check of the Services can find it. */
  needsServiceCheck?: true;
}

const KINDS = {
  shadowed: { reason: "HostPortShadowed", alert: "HostPortShadowed", isDeadPort: true, isPerOwner: true },
  intercepted: { reason: "HostPortIntercepted", alert: "HostPortDead", isDeadPort: true },
  blocked: { reason: "HostPortBlocked", alert: "HostPortDead", isDeadPort: true },
  missing: { reason: "HostPortRulesMissing", alert: "HostPortRulesMissing", isDeadPort: true },
  "no-portmap": { reason: "HostPortNotServed", alert: "HostPortDead", isDeadPort: true },
  "conntrack-full": { reason: "ConntrackFull", alert: "HostPortDead", isDeadPort: true },
  "service-drift": { reason: "ServiceRulesDrift", alert: "ServiceRulesDrift", needsServiceCheck: true },
  "pinned-flow": { reason: "UDPFlowPinned", alert: "PodTrafficLost" },
  "takes-egress": { reason: "HostPortTakesEgress", alert: "PodTrafficLost" },
  "bridge-nf-off": { reason: "BridgeBypassesNetfilter", alert: "PodTrafficLost" },
  "masquerades-all": { reason: "AllTrafficMasqueraded", alert: "PodTrafficLost" },
  "range-full": { reason: "PodRangeFull", alert: "PodsCannotStart" },
  "blocks-start": { reason: "LeakBlocksPodStart", alert: "PodsCannotStart", isPerOwner: true },
  "incompatible-table": { reason: "NatTableIncompatible", alert: "PodsMayNotStart" },
  "leaked-port-holder": { reason: "LeakedPortHolder", alert: "PodsCannotStart" },
  "duplicate-address": { reason: "DuplicatePodAddress", alert: "PodTrafficLost" },
  "bypassed-cni": { reason: "CNIBypassed", alert: "PodTrafficLost" },
  "wrong-network": { reason: "WrongPodNetwork", alert: "PodTrafficLost" },
  "cidr-drift": { reason: "PodCIDRDrift", alert: "PodTrafficLost" },
  "proxy-cidr-drift": { reason: "ProxyCIDRDrift", alert: "ServiceRulesDrift", needsServiceCheck: true },
  conflict: { reason: "HostPortConflict", alert: "HostPortDead", isDeadPort: true },
  stale: { reason: "StaleRules", isPerOwner: true },
  "split-backend": { reason: "SplitFirewallBackend" },
  "bad-config": { reason: "BadCNIConfig", alert: "PodsMayNotStart" },
  misordered: { reason: "LedgerMisordered", unprotects: true },
  "not-in-chain": { reason: "LedgerNotInChain", unprotects: true },
  lapsed: { reason: "LedgerLapsed" },
  "tool-missing": { reason: "CNIToolMissing", alert: "PodsCannotStart", unprotects: true },
  "bad-cache": { reason: "BadCNICache", alert: "PodsMayNotStart" },
  "runtime-unreachable": { reason: "RuntimeUnreachable" },
  "leaked-namespace": { reason: "LeakedNamespace", isPerOwner: true },
  "leaked-lease": { reason: "LeakedLease", isPerOwner: true },
  unsure: { reason: "OwnerUnsure", isPerOwner: true },
  held: { reason: "RulesHeld", isPerOwner: true },
} satisfies Record<string, FindingKind>;

/** Every kind of finding by its code, the most severe first. */
export const FINDINGS: Record<keyof typeof KINDS, FindingKind> = KINDS;

export interface Finding extends Fix {
  code: keyof typeof FINDINGS;
  id?: string;
  network?: string;
  pod?: Pod;
  /** As `namespace/name`. */
  service?: string;
  message: string;
  evidence: string[];
  /** The lines of `evidence` that only `--verbose` prints: raw rules, and witnesses that only agree or know nothing. */
  details?: string[];
  /** The affected ports, if the finding is about only some of a pod's ports. They are never printed. */
  forwards?: Forward[];
  /** The affected ports that have no rule. */
  ports?: HostPort[];
  /** The ports still answer some clients outside the node. */
  isPartial?: boolean;
  /** The dead or unsure container that causes the finding, if that is not the affected container. */
  causedBy?: string;
}

/** Something worth knowing that is not a fault. */
export interface Note extends Pick<Finding, "id" | "network" | "pod" | "message" | "evidence" | "forwards" | "ports"> {
  note:
    | "cannot-tell"
    | "partly-open"
    | "conntrack-filling"
    | "hidden-server"
    | "unused-config"
    | "old-cache"
    | "other-proxy"
    | "unknown-rule"
    | "changing";
}

export type CheckResult = Finding | Note | Failure;

/**
 * A pure function of a snapshot's readings. A check names the readings that it needs, and runs only if all of them
 * succeeded. So no check can mistake "could not look" for "found nothing".
 */
export interface Check {
  needs: (keyof SnapshotValues)[];
  /** `title` names the check in the output if it could not run. A check that throws counts as not run. */
  run(snapshot: Snapshot, title: string): CheckResult[];
}

/** Identifies a finding across diagnoses. The message is the last resort, because its counts and reasons can change. */
export const identityOf = ({ code, id, service, network, message }: Finding): string =>
  `${code} ${network} ${id ?? service ?? message}`;

/** The result of a check that could not run. */
export const unchecked = (whatAndWhy: string): Failure => new Failure("source-failed", whatAndWhy);

/** Declares a check. If a source that it needs was skipped on purpose, the check reports nothing. */
export const needing = <const Name extends keyof SnapshotValues>(
  needs: Name[],
  check: (survey: Survey, sources: Pick<SnapshotValues, Name>) => CheckResult[],
): Check => ({
  needs,
  run(snapshot, title) {
    const sources: Partial<Record<Name, unknown>> = {};
    for (const name of needs) {
      const reading: Reading<unknown> = snapshot[name];
      if (!reading?.ok) return withReading(title, reading, () => []);
      sources[name] = reading.value;
    }
    const results = attempt(() => check(snapshot.survey, sources as Pick<SnapshotValues, Name>));
    return withReading(title, results, (found) => found);
  },
});

/**
 * Runs `check` on one reading, or reports that the reading failed. Use it where one failed reading must not hide what
 * the others show.
 */
export function withReading<Value>(
  what: string,
  reading: Reading<Value>,
  check: (value: Value) => CheckResult[],
): CheckResult[] {
  if (reading?.ok) return check(reading.value);
  return reading ? [unchecked(`${what}: ${reading.error.message}`)] : [];
}
