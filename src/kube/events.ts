// Sends Events about the Node and its Pods. Their rate is limited, so that many failing nodes cannot overload the API server.

import * as z from "zod/mini";
import type { Pod } from "../cni/names.ts";
import { printable } from "../host/text.ts";
import type { Api } from "./api.ts";
import { HTTP, isRefusal, unlessRefused } from "./refusal.ts";

const BURST = 25;
const REFILL_MS = 60_000;
/** Repeats are sent only while more than this many tokens are left, which keeps some for new Events. */
const RESERVED_TOKENS = 10;
/**
 * The pause between repeats doubles from the first value up to the second, well within an Event's lifetime of one hour.
 */
const FIRST_REPEAT_MS = 30_000;
const SLOWEST_REPEAT_MS = 600_000;
const MOST_WAITING = 100;
const NOTE_BYTES = 1024;

export interface Notice {
  type: "Normal" | "Warning";
  action: string;
  reason: string;
  note: string;
  /** The Event is about this Pod, and not about the Node. */
  pod?: Required<Pod>;
}

interface TrackedEvent {
  notice: Notice;
  /** Fixed before the first try, so that a retry cannot make a second Event. */
  name: string;
  time: Date;
  sent?: { count: number; at: number };
}

export function eventRecorder(api: Api, node: string, now = () => performance.now()) {
  let oneOffs: TrackedEvent[] = [];
  let lasting = new Map<string, TrackedEvent>();
  let tokens = BURST;
  let refilledAt = now();
  const entryFor = (notice: Notice, time = new Date()): TrackedEvent => {
    const stem = (notice.pod?.name ?? node).slice(0, 200).replace(/[.-]+$/, "");
    return { notice, time, name: `${stem}.${crypto.randomUUID().slice(-12)}` };
  };
  const isDue = ({ sent }: TrackedEvent) =>
    sent && now() - sent.at >= Math.min(FIRST_REPEAT_MS * 2 ** (sent.count - 1), SLOWEST_REPEAT_MS);

  function next(): TrackedEvent | undefined {
    tokens = Math.min(BURST, tokens + (now() - refilledAt) / REFILL_MS);
    refilledAt = now();
    const states = [...lasting.values()];
    // A current fault is sent before a past change.
    const unsent = states.find(({ sent }) => !sent) ?? oneOffs[0];
    if (tokens < 1) return undefined;
    return unsent ?? (tokens > RESERVED_TOKENS ? states.find(isDue) : undefined);
  }

  async function send(entry: TrackedEvent): Promise<void> {
    const { name, time, sent } = entry;
    const { pod, ...notice } = entry.notice;
    // Events about a Node go into the namespace `default`, as the kubelet's do.
    const path = `/apis/events.k8s.io/v1/namespaces/${encodeURIComponent(pod?.namespace ?? "default")}/events`;
    const series = sent && { count: sent.count + 1, lastObservedTime: microTime(new Date()) };
    const patch =
      series &&
      api.call({ method: "PATCH", path: `${path}/${encodeURIComponent(name)}`, body: { series } }, z.object({}));
    // An Event that has expired is created again.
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
        // `kubectl describe node` accepts the name as the UID, but `describe pod` does not.
        regarding: { apiVersion: "v1", ...(pod ? { kind: "Pod", ...pod } : { kind: "Node", name: node, uid: node }) },
      };
      await unlessRefused(HTTP.conflict, api.call({ method: "POST", path, body }, z.object({})));
    }
  }

  return {
    /** Queues an Event for something that happened once. If too many are queued, the oldest are dropped. */
    record(notice: Notice, time: Date): void {
      oneOffs = [...oneOffs, entryFor(notice, time)].slice(-MOST_WAITING);
    },
    /** Sets the states that currently hold, by key. Each is one Event, repeated as a series while its key stays. */
    hold(states: Map<string, Notice>): void {
      lasting = new Map([...states].map(([key, notice]) => [key, lasting.get(key) ?? entryFor(notice)]));
    },
    /** Sends what is due and allowed. After an error, the rest waits for the next call. */
    async flush(): Promise<void> {
      for (let entry = next(); entry; entry = next()) {
        const markSent = () => {
          entry.sent = { count: (entry.sent?.count ?? 0) + 1, at: now() };
          oneOffs = oneOffs.filter((each) => each !== entry);
          tokens--;
        };
        await send(entry).then(markSent, (error: unknown) => {
          // An Event that can never be accepted must not hold up the others. A Pod's namespace may be gone or going.
          if (isRefusal(error, HTTP.invalid, ...(entry.notice.pod ? [HTTP.forbidden, HTTP.notFound] : []))) markSent();
          throw error;
        });
      }
    },
  };
}

/** Cuts a text to the size of a note. It leaves room for a split character, which becomes a three-byte U+FFFD. */
export function shortened(text: string): string {
  const bytes = Buffer.from(printable(text));
  return bytes.length > NOTE_BYTES ? `${bytes.toString("utf8", 0, NOTE_BYTES - 6)}...` : bytes.toString();
}

const microTime = (time: Date) => time.toISOString().replace("Z", "000Z");
