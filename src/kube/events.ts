// Events about the Node, at a rate that a fleet in trouble cannot hurt the API server with.

import * as z from "zod/mini";
import { printable } from "../host/text.ts";
import type { Api } from "./api.ts";
import { HTTP, isRefusal, unlessRefused } from "./refusal.ts";

/** Events about a Node live here, as the kubelet's do. */
const PATH = "/apis/events.k8s.io/v1/namespaces/default/events";
const BURST = 25;
const REFILL_MS = 60_000;
/** Repeats leave so much of the burst to news. */
const KEPT_FOR_NEWS = 10;
/** The pause between repeats doubles up to the second, which is well within the hour that an Event lasts. */
const FIRST_REPEAT_MS = 30_000;
const SLOWEST_REPEAT_MS = 600_000;
const MOST_WAITING = 100;
const NOTE_BYTES = 1024;

export interface Notice {
  type: "Normal" | "Warning";
  action: string;
  reason: string;
  note: string;
}

interface TrackedEvent {
  notice: Notice;
  /** Fixed before the first try, so that a retry cannot make a second Event. */
  name: string;
  time: Date;
  sent?: { count: number; at: number };
}

export function eventRecorder(api: Api, node: string, now = () => performance.now()) {
  let happened: TrackedEvent[] = [];
  let lasting = new Map<string, TrackedEvent>();
  let tokens = BURST;
  let refilledAt = now();
  const entryFor = (notice: Notice, time = new Date()): TrackedEvent => {
    const stem = node.slice(0, 200).replace(/[.-]+$/, "");
    return { notice, time, name: `${stem}.${crypto.randomUUID().slice(-12)}` };
  };
  const isDue = ({ sent }: TrackedEvent) =>
    sent && now() - sent.at >= Math.min(FIRST_REPEAT_MS * 2 ** (sent.count - 1), SLOWEST_REPEAT_MS);

  function next(): TrackedEvent | undefined {
    tokens = Math.min(BURST, tokens + (now() - refilledAt) / REFILL_MS);
    refilledAt = now();
    const states = [...lasting.values()];
    // What is broken now matters more than what was mended.
    const news = states.find(({ sent }) => !sent) ?? happened[0];
    return tokens < 1 ? undefined : (news ?? (tokens > KEPT_FOR_NEWS ? states.find(isDue) : undefined));
  }

  async function send(entry: TrackedEvent): Promise<void> {
    const { name, notice, time, sent } = entry;
    const series = sent && { count: sent.count + 1, lastObservedTime: microTime(new Date()) };
    const patch = series && api.call({ method: "PATCH", path: `${PATH}/${name}`, body: { series } }, z.object({}));
    // One that has expired is made anew.
    if (!patch || !(await unlessRefused(HTTP.notFound, patch))) {
      const body = {
        apiVersion: "events.k8s.io/v1",
        kind: "Event",
        metadata: { name },
        eventTime: microTime(time),
        series,
        ...notice,
        note: shortened(notice.note),
        reportingController: "ledger",
        reportingInstance: node.slice(0, 128),
        // `kubectl describe node` takes the name for the UID, which spares us the right to read Nodes.
        regarding: { apiVersion: "v1", kind: "Node", name: node, uid: node },
      };
      await unlessRefused(HTTP.conflict, api.call({ method: "POST", path: PATH, body }, z.object({})));
    }
  }

  return {
    /** Something that happened once. If too many wait, the oldest are dropped. */
    record(notice: Notice, time: Date): void {
      happened = [...happened, entryFor(notice, time)].slice(-MOST_WAITING);
    },
    /** All that is so now, by key. Each is one Event, with a series for as long as its key stays. */
    hold(states: Map<string, Notice>): void {
      lasting = new Map([...states].map(([key, notice]) => [key, lasting.get(key) ?? entryFor(notice)]));
    },
    /** Sends what is due and allowed. After an error, the rest waits for the next call. */
    async flush(): Promise<void> {
      for (let entry = next(); entry; entry = next()) {
        const settle = () => {
          entry.sent = { count: (entry.sent?.count ?? 0) + 1, at: now() };
          happened = happened.filter((each) => each !== entry);
          tokens--;
        };
        await send(entry).then(settle, (error: unknown) => {
          // An Event that can never be accepted must not hold up the others.
          if (isRefusal(error, HTTP.invalid)) settle();
          throw error;
        });
      }
    },
  };
}

const microTime = (time: Date) => time.toISOString().replace("Z", "000Z");

/** A character that the cut splits turns into one of three bytes. */
export function shortened(text: string): string {
  const bytes = Buffer.from(printable(text));
  return bytes.length > NOTE_BYTES ? `${bytes.toString("utf8", 0, NOTE_BYTES - 6)}...` : bytes.toString();
}
