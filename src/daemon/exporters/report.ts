// What `watch` tells `ledger status` about its node.

import manifest from "../../../package.json" with { type: "json" };
import { FINDINGS, type Finding } from "../../doctor/findings.ts";
import { secondsSince } from "../../host/boot-stamp.ts";
import { readMoment } from "../../host/clock.ts";
import { distinct } from "../../host/collections.ts";
import { shortened } from "../../kube/events.ts";
import type { NodeReport } from "../../kube/nodes.ts";
import { isOutage } from "../outages.ts";
import type { RoundReport } from "./exporter.ts";

/** Keeps the annotation within a few kilobytes. The codes of further outages are still among the faults. */
const MAX_OUTAGES = 10;

export interface ReportOptions {
  pod: string;
  sweptWithinSeconds: number;
}

/** Undefined if the round broke off, or has a finding that is too new to report. */
export function reportOf(
  { status, outages = [], store }: RoundReport,
  lasting: Finding[],
  options: ReportOptions,
): NodeReport | undefined {
  const alerting = (findings: Finding[]) =>
    distinct(findings.map(({ code }) => code)).filter((code) => FINDINGS[code].alert);
  if (!status || alerting(status.findings).length > alerting(lasting).length) return undefined;
  const { mode, because, protection, doubt } = status;
  const shown = outages.slice(0, MAX_OUTAGES);
  const isShown = (finding: Finding) => isOutage(finding) && shown.some(({ id }) => id === finding.id);
  const swept = store.last.read("node");
  const isSweeping = swept && secondsSince(swept, readMoment()) <= options.sweptWithinSeconds;
  return {
    ...options,
    version: manifest.version,
    mode,
    because,
    lastSweep: isSweeping ? undefined : (swept?.time ?? "never"),
    deadPorts: shown.map(({ code, pod, hostPorts, start, reason }) => ({
      code,
      pod,
      hostPorts,
      since: start.time,
      reason: shortened(reason),
    })),
    faults: alerting(lasting.filter((finding) => !isShown(finding))),
    unprotected:
      protection.state === "unprotected" || protection.state === "impossible"
        ? shortened(protection.reason)
        : undefined,
    unchecked: doubt && shortened(doubt),
  };
}
