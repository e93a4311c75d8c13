// Turns the findings of successive rounds into outages, each with a start, an end and a length. The open ones are
// stored, so that a restart of `watch` neither ends nor repeats them.

import { describePort } from "../cni/ports.ts";
import { FINDINGS, type Finding } from "../doctor/findings.ts";
import { type Moment, oldestFirst } from "../host/boot-stamp.ts";
import { distinct } from "../host/collections.ts";
import { abridge, describeDuration, shortId } from "../host/text.ts";
import type { JournalEvent } from "../store/formats.ts";
import type { Outages } from "../store/notes.ts";
import type { Env } from "../sweep/env.ts";
import { undoKeyOf } from "../sweep/overrides.ts";
import type { Round } from "./round.ts";

/** A finding counts once it has lasted this long. A pod that is starting or stopping can cause a shorter one. */
export const LASTING_SECONDS = 3;

const MAX_PORTS = 20;

export type Outage = Outages["open"][number];

/** What one round has shown. */
export interface Observation {
  now: Moment;
  findings: Finding[];
  /** What was found before the round's own removals and repairs. */
  foundAtFirst: Finding[];
  unchecked: string[];
  /** Undefined if the container is not live. `since` is the time of its ADD, if that is known. */
  liveContainer(id: string): { since?: Moment } | undefined;
  /** The IDs with which `undo` takes back the changes that were made to these ports during the outage. */
  undoIdsOf(outage: Outage): string[];
}

/** Journals the starts and ends that this round shows. Returns the outages that have lasted and still go on. */
export function trackOutages({ store, dataplane }: Env, { status, foundAtFirst, survey }: Round): Outage[] {
  const now = dataplane.now();
  const { open, events } = advanceOutages(store.outages.read("current"), {
    now,
    findings: status.findings,
    foundAtFirst,
    unchecked: status.unchecked,
    liveContainer(id) {
      const live = survey.judgements.find(({ owner, verdict }) => owner.id === id && verdict === "live");
      return live && { since: live.owner.records.find(({ origin }) => origin === "add") };
    },
    undoIdsOf: ({ start, hostPorts }) =>
      distinct(
        store
          .readJournal({ where: ({ event }) => event === "remove" || event === "reorder", segments: 2 })
          .filter(
            (entry) =>
              entry.time >= start.time &&
              "forwards" in entry &&
              entry.forwards.some((each) => hostPorts.includes(describePort(each))),
          )
          .flatMap((entry) => [entry.id ? shortId(entry.id) : undoKeyOf(entry)].flatMap((id) => id ?? [])),
      ),
  });
  // Stored first, or on a full disk every round would journal the same events again.
  store.outages.write("current", { checked: now, open });
  store.journal(events);
  return open.filter(({ isJournalled }) => isJournalled);
}

export function advanceOutages(
  last: Outages | undefined,
  seen: Observation,
): { open: Outage[]; events: JournalEvent[] } {
  const { now, unchecked } = seen;
  const earlier = new Map(last?.open.map((outage) => [keyOf(outage), outage]));
  const current = outagesIn(seen.findings, seen);
  const events: JournalEvent[] = [];
  const open: Outage[] = [];

  for (const [key, found] of current) {
    const outage = { ...(earlier.get(key) ?? found), unchecked };
    outage.hostPorts = distinct([...outage.hostPorts, ...found.hostPorts]).slice(0, MAX_PORTS);
    const hasLasted = secondsBetween(outage.start, now) >= LASTING_SECONDS;
    if (hasLasted && !outage.isJournalled) events.push(startOf(outage));
    open.push({ ...outage, isJournalled: outage.isJournalled || hasLasted });
  }

  const cured = outagesIn(
    seen.foundAtFirst.filter(({ isPartial }) => !isPartial),
    seen,
  );
  for (const [key, outage] of earlier) {
    if (current.has(key)) continue;
    // The check that found the outage may be the one that cannot run now.
    if (unchecked.some((why) => !outage.unchecked.includes(why))) open.push(outage);
    else if (outage.isJournalled) events.push(endOf(outage, seen));
    else if (cured.has(key)) events.push(startOf(outage), endOf(outage, seen));
  }

  // The outages that began and ended between two diagnoses.
  for (const [key, outage] of cured) {
    if (current.has(key) || earlier.has(key) || unchecked.length > 0) continue;
    const boot = { ...now, uptime: 0, time: new Date(Date.parse(now.time) - now.uptime * 1000).toISOString() };
    const lastGood = [last?.checked, seen.liveContainer(outage.id ?? "")?.since].flatMap((each) => each ?? []);
    const bounded = { ...outage, start: [boot, ...lastGood].sort(oldestFirst).at(-1) ?? boot };
    events.push(startOf(bounded, true), endOf(bounded, seen, true));
  }
  return { open, events };
}

/** A pod has one outage at a time, even if the cause changes. A fault of the whole node has one too. */
const keyOf = ({ id, code }: { id?: string; code: string }) => id ?? code;

export const isOutage = ({ code, id, forwards, ports }: Finding): boolean =>
  FINDINGS[code].isDeadPort === true && (id === undefined || (forwards ?? ports)?.length !== 0);

function outagesIn(findings: Finding[], { now, unchecked }: Observation): Map<string, Outage> {
  const outages = new Map<string, Outage>();
  for (const [key, [first, ...more]] of Map.groupBy(findings.filter(isOutage), keyOf)) {
    if (!first) continue;
    const { id, network, pod, code, message: reason } = first;
    const ports = [first, ...more].flatMap(({ forwards, ports }) => forwards ?? ports ?? []);
    const hostPorts = distinct(ports.map(describePort)).slice(0, MAX_PORTS);
    outages.set(key, { id, network, pod, code, reason, hostPorts, start: now, unchecked, isJournalled: false });
  }
  return outages;
}

/** By the boot clock where possible, because the wall clock can jump. */
const secondsBetween = (start: Moment, end: Moment) =>
  start.boot === end.boot ? end.uptime - start.uptime : (Date.parse(end.time) - Date.parse(start.time)) / 1000;

function startOf({ start, unchecked, isJournalled, ...outage }: Outage, isUpperBound?: true) {
  return { event: "outage-start", ...outage, start: start.time, isUpperBound } as const;
}

function endOf(outage: Outage, { now, liveContainer, undoIdsOf }: Observation, isUpperBound?: true) {
  const seconds = Math.max(0, Math.ceil(secondsBetween(outage.start, now)));
  const ports = abridge(outage.hostPorts, 8, ", ") || "the hostPorts";
  const length = `${isUpperBound ? "at most " : ""}${describeDuration(seconds)}`;
  const hasStopped = outage.id !== undefined && !liveContainer(outage.id);
  const undo = undoIdsOf(outage).map((id) => `ledger undo ${id}`);
  const reason = [
    `the outage of ${ports} ended after ${length}${hasStopped ? ", when its pod stopped" : ""}`,
    `The cause was: ${outage.reason}`,
    ...(undo.length > 0 ? [`To take the cure back: ${abridge(undo, 3, "; ")}`] : []),
  ].join(". ");
  return { ...startOf(outage, isUpperBound), event: "outage-end", seconds, reason } as const;
}
