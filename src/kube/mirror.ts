// Keeps a copy of API objects up to date, with one list and then a watch.

import * as z from "zod/mini";
import { deadlineIn, sleep } from "../host/clock.ts";
import { decode, validate } from "../host/schema.ts";
import { type Api, bodyOf } from "./api.ts";
import { apiPathOf, listAll, type ResourceKind, readNode } from "./list.ts";
import { type ClusterState, KINDS, type Named, type Node, objectKey } from "./objects.ts";
import { HTTP, unlessRefused } from "./refusal.ts";
import { eventsIn, PROTOBUF, requireEventSize, serviceFrom, sliceFrom, versionOf } from "./wire.ts";

/**
 * The server is asked to end a watch after one to two times this. If it is `GRACE_SECONDS` late, the connection is
 * dead.
 */
const WATCH_SECONDS = 300;
const GRACE_SECONDS = 30;
const FIRST_PAUSE_MS = 1000;
/** A watch that ends sooner than this was cut off, so the next one starts after a pause. */
const SHORT_WATCH_MS = 60_000;
/**
 * The Node is read this often and not watched, because a watch would receive the kubelet's update every five minutes.
 */
const NODE_CACHE_MS = 600_000;

interface Mirror<Item> {
  /** Resolves once the first list has succeeded or failed. */
  firstTry: Promise<void>;
  /** The last known objects. Undefined until a list has succeeded. */
  items(): Item[] | undefined;
  /** Why the objects may be out of date. */
  failure(): unknown;
}

interface Scope {
  namespace?: string;
  query?: Record<string, string>;
  /** The longest pause between failed tries. Jitter can double it. */
  longestPauseMs?: number;
  /** A watch that is silent for this long is opened again. The server sends a bookmark every minute. */
  silenceMs?: number;
}

const jsonEvent = z.object({
  type: z.string(),
  object: z.looseObject({ metadata: z.looseObject({ resourceVersion: z.optional(z.string()) }) }),
});

/** The mirror cannot be stopped. It runs until the process ends. */
export function mirrorOf<Item extends Named>(api: Api, kind: ResourceKind<Item>, scope: Scope = {}): Mirror<Item> {
  const { namespace, query, longestPauseMs = SHORT_WATCH_MS, silenceMs } = scope;
  let items: Map<string, Item> | undefined;
  let version: string | undefined;
  let failure: unknown;
  const firstTry = Promise.withResolvers<void>();

  /** Returns false if the server no longer has the changes since `from`. */
  async function follow(from: string): Promise<boolean | undefined> {
    const seconds = Math.round(WATCH_SECONDS * (1 + Math.random()));
    const watch = { watch: "true", allowWatchBookmarks: "true", resourceVersion: from, timeoutSeconds: `${seconds}` };
    const call = {
      path: apiPathOf(kind, { ...query, ...watch }, namespace),
      accept: kind.fromWire && `${PROTOBUF};stream=watch`,
      timeoutMs: (seconds + GRACE_SECONDS) * 1000,
    };
    const watched = api.exchange(call, async (response) => {
      failure = undefined;
      const silence = Promise.withResolvers<boolean>();
      const timer = silenceMs === undefined ? undefined : setTimeout(() => silence.resolve(true), silenceMs);
      async function apply() {
        for await (const change of changesIn(bodyOf(response), kind)) {
          timer?.refresh();
          if (change.type === "ERROR") return false;
          const item = change.type === "BOOKMARK" ? undefined : validate(kind.schema, change.object());
          if (item && change.type === "DELETED") items?.delete(objectKey(item));
          else if (item) items?.set(objectKey(item), item);
          version = change.version();
        }
        return true;
      }
      return Promise.race([apply(), silence.promise]).finally(() => clearTimeout(timer));
    });
    return unlessRefused(HTTP.gone, watched);
  }

  async function listAndFollow(): Promise<void> {
    if (version === undefined) {
      // Version 0 is served from the server's cache, as kube-proxy's first list is. The query can ask for the latest.
      const listed = await listAll(api, kind, { resourceVersion: "0", ...query }, namespace);
      items = new Map(listed.items.map((item) => [objectKey(item), item]));
      version = listed.version;
      failure = undefined;
      firstTry.resolve();
    }
    if (!(await follow(version))) version = undefined;
  }

  async function keepCurrent(): Promise<never> {
    // A watch that ended normally is opened again at once, because the service account may be about to be deleted.
    for (let pauseMs = 0; ; await sleep(pauseMs * (1 + Math.random()))) {
      const shortWatch = deadlineIn(SHORT_WATCH_MS);
      await listAndFollow().catch((error: unknown) => {
        failure = error;
      });
      firstTry.resolve();
      pauseMs = shortWatch() > 0 || failure ? Math.min(2 * pauseMs || FIRST_PAUSE_MS, longestPauseMs) : 0;
    }
  }

  void keepCurrent();
  return { firstTry: firstTry.promise, items: () => items && [...items.values()], failure: () => failure };
}

/** The returned function throws while the copy may be out of date. */
export function mirrorCluster(api: Api, nodeName: string): () => Promise<ClusterState> {
  const services = mirrorOf(api, { ...KINDS.services, fromWire: serviceFrom });
  const slices = mirrorOf(api, { ...KINDS.slices, fromWire: sliceFrom });
  async function current<Item>({ firstTry, items, failure }: Mirror<Item>): Promise<Item[]> {
    await firstTry;
    if (failure()) throw failure();
    return items() ?? [];
  }
  let cached: { node: Node; isFresh: () => number } | undefined;
  return async () => {
    const copies = { services: await current(services), slices: await current(slices) };
    if (!cached?.isFresh()) cached = { node: await readNode(api, nodeName), isFresh: deadlineIn(NODE_CACHE_MS) };
    return { ...copies, node: cached.node };
  };
}

/** An object is decoded only on request, because the object of a BOOKMARK or an ERROR is not of this kind. */
async function* changesIn(body: AsyncIterable<Uint8Array>, { fromWire }: ResourceKind<unknown>) {
  if (fromWire) {
    for await (const { type, object } of eventsIn(body))
      yield { type, version: () => versionOf(object), object: () => fromWire(object) };
    return;
  }
  for await (const line of linesIn(body)) {
    const { type, object } = decode(jsonEvent, line);
    yield { type, version: () => object.metadata.resourceVersion, object: () => object };
  }
}

async function* linesIn(body: AsyncIterable<Uint8Array>) {
  const decoder = new TextDecoder();
  let unfinished = "";
  for await (const chunk of body) {
    const [first = "", ...more] = decoder.decode(chunk, { stream: true }).split("\n");
    const lines = [unfinished + first, ...more];
    unfinished = lines.pop() ?? "";
    requireEventSize(unfinished.length);
    yield* lines;
  }
}
