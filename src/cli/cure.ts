// Checks, after `gc` or `repair`, whether packets to the ports that it touched reach their pods. Correct rules do not
// prove that, because a filter or an old flow may still be in the way.

import { describeContainer } from "../cni/names.ts";
import { describeForward, type Forward, overlapping } from "../cni/ports.ts";
import { portOf } from "../doctor/advice.ts";
import { diagnosePorts, PORT_SOURCES } from "../doctor/diagnose.ts";
import { FINDINGS, type Finding } from "../doctor/findings.ts";
import { distinct, distinctBy, once } from "../host/collections.ts";
import { attemptAsync, Failure, okValue, succeeded } from "../host/failure.ts";
import { openNetfilter } from "../snapshot/netfilter.ts";
import { readSources } from "../snapshot/sources.ts";
import { followAll, livePortsIn, type TracedRequest } from "../snapshot/traces.ts";
import { describeStep } from "../trace/describe.ts";
import { liveRequests } from "../trace/requests.ts";
import type { Survey } from "../verdict/survey.ts";
import type { Context } from "./context.ts";
import { describeTraced } from "./render/paths.ts";
import { firstOf } from "./render/text.ts";

interface PortCheck {
  /** The traced paths of the touched ports that belong to live pods. */
  ports: TracedRequest[];
  /** Why touched ports are still dead, including those of a pod that has no rule. */
  causes: Finding[];
  /** The findings of missing rules, also on ports that were not touched. */
  missing: Finding[];
  problems: Failure[];
  warnings: Failure[];
}

/** Returns a test of whether a forward matches some of the same packets as one of `forwards`. */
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
  const ports = okValue(followed) ?? [];
  const paths = livePortsIn(ports, survey);
  const sources = await readSources({ env: context, survey, paths, netfilter }, PORT_SOURCES);
  const { findings, unchecked } = diagnosePorts({ survey, paths: succeeded(paths), ...sources });

  // A conflict is no cause: of two live pods on one port, one still answers.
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

/** A problem for each of the first few findings, with its fix. */
export function stillDead(findings: Finding[], isVerbose?: boolean): Failure[] {
  const sentences = findings.map(({ pod, id, message, fix }) => {
    const whose = describeContainer({ id, pod });
    return `still dead${whose ? ` for ${whose}` : ""}: ${message}; fix: ${fix}`;
  });
  return firstOf(distinct(sentences), isVerbose).map((message) => new Failure("port-blocked", message));
}

/** A line for each port that no finding calls dead. If the trace could not reach the end, the line says so. */
export function portCheckLines({ ports, causes }: PortCheck, isVerbose?: boolean): string[] {
  const isDead = overlapsAny(causes.flatMap(({ forwards = [] }) => forwards));
  const isAllDead = causes.some(({ forwards }) => !forwards);
  const lines = ports.flatMap((traced) => {
    const {
      request: { target },
      path,
    } = traced;
    if (!target || isAllDead || isDead(target.forward)) return [];
    const reachesPod = path.outcome === "reaches";
    const where = reachesPod || path.outcome === "unknown" ? "" : ` at ${path.probe.address}`;
    return `${portOf(target.forward)}${where} ${reachesPod ? "now " : ""}${describeTraced(traced)}`;
  });
  return lines.length > 0 ? [...firstOf(distinct(lines), isVerbose), ""] : [];
}
