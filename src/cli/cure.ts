// After `gc` or `repair`: whether the ports that it touched now get to their pods. Rules that are in place are no cure.

import { describePod } from "../cni/names.ts";
import { describeForward, type Forward, overlapping } from "../cni/ports.ts";
import { portOf } from "../doctor/advice.ts";
import { diagnosePorts, PORT_SOURCES } from "../doctor/diagnose.ts";
import { FINDINGS, type Finding } from "../doctor/findings.ts";
import { distinct, distinctBy, once } from "../host/collections.ts";
import { attemptAsync, Failure, succeeded } from "../host/failure.ts";
import { shortId } from "../host/text.ts";
import { openNetfilter } from "../snapshot/netfilter.ts";
import { readSources } from "../snapshot/sources.ts";
import { type Followed, followAll } from "../snapshot/traces.ts";
import { describeOutcome, describeStep } from "../trace/describe.ts";
import { liveRequests } from "../trace/ports.ts";
import type { Survey } from "../verdict/survey.ts";
import type { Context } from "./context.ts";
import { firstOf } from "./render/text.ts";

interface PortCheck {
  /** Each live pod's port among the touched ones. */
  ports: Followed[];
  /** Why some of those, or a touched port of a pod that has no rule, are still dead. */
  causes: Finding[];
  /** Lost rules, on any port. */
  missing: Finding[];
  problems: Failure[];
  warnings: Failure[];
}

/** Tells whether a forward takes some of the same packets as one of these. */
export function overlapsAny(forwards: Forward[]): (forward: Forward) => boolean {
  const forwardsOn = overlapping(distinctBy(forwards, describeForward), (each) => each);
  return (forward) => forwardsOn(forward).length > 0;
}

/** `survey` must be newer than the changes. */
export async function checkPorts(context: Context, survey: Survey, touched: Forward[]): Promise<PortCheck> {
  const isTouched = overlapsAny(touched);
  const netfilter = once(() => openNetfilter(context.programs));
  const requests = liveRequests(survey).filter(({ target }) => isTouched(target.forward));
  const followed = await attemptAsync(() => followAll(survey, netfilter, requests));
  const ports = followed.ok ? followed.value : [];
  const pathsOf = Map.groupBy(ports, ({ request }) => request);
  const paths = requests.flatMap((request) => {
    const own = pathsOf.get(request)?.map(({ path }) => path);
    return own ? { target: request.target, paths: own } : [];
  });
  const sources = await readSources({ env: context, survey, paths, netfilter }, PORT_SOURCES);
  const { findings, unchecked } = diagnosePorts({ survey, paths: succeeded(paths), ...sources });

  // Of two live pods on one port, one answers.
  const isCause = ({ code }: Finding) => code === "pinned-flow" || (FINDINGS[code].isDeadPort && code !== "conflict");
  const causes = findings.filter(isCause).filter(({ forwards }) => forwards?.some(isTouched) ?? requests.length > 0);
  const unread = ports.flatMap(({ path }) => path.result.steps.filter(({ isUnread }) => isUnread).map(describeStep));
  return {
    ports,
    causes,
    missing: findings.filter(({ code }) => code === "missing"),
    problems: (followed.ok ? unread : [followed.error.message]).map(
      (why) => new Failure("source-failed", `cannot tell whether the ports answer: ${why}`),
    ),
    warnings: unchecked.map((why) => new Failure("source-failed", `cannot check ${why}`)),
  };
}

/** One for each of the first few causes, with the step that ends it. */
export function stillDead(findings: Finding[], isVerbose?: boolean): Failure[] {
  const sentences = findings.map(({ pod, id, message, fix }) => {
    const whose = pod ? describePod(pod) : id && shortId(id);
    return `still dead${whose ? ` for ${whose}` : ""}: ${message}; fix: ${fix}`;
  });
  return firstOf(distinct(sentences), isVerbose).map((message) => new Failure("port-blocked", message));
}

/** The ports for which no cause was found. Those that ledger cannot follow to the end say so. */
export function portCheckLines({ ports, causes }: PortCheck, isVerbose?: boolean): string[] {
  const isDead = overlapsAny(causes.flatMap(({ forwards = [] }) => forwards));
  const isAllDead = causes.some(({ forwards }) => !forwards);
  const lines = ports.flatMap(({ request: { target }, path, inPod }) => {
    if (!target || isAllDead || isDead(target.forward)) return [];
    const isOpen = path.outcome === "reaches";
    const where = isOpen || path.outcome === "unknown" ? "" : ` at ${path.probe.address}`;
    return `${portOf(target.forward)}${where} ${isOpen ? "now " : ""}${describeOutcome(path, target)}${inPod ? `, ${inPod}` : ""}`;
  });
  return lines.length > 0 ? [...firstOf(distinct(lines), isVerbose), ""] : [];
}
