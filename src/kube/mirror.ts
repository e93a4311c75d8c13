import * as z from "zod/mini";
import { deadlineIn, sleep } from "../host/clock.ts";
import { decode, validate } from "../host/schema.ts";
import { type Api, bodyOf } from "./api.ts";
import { apiPathOf, listAll, type ResourceKind, readNode } from "./list.ts";
import { type ClusterState, KINDS, type Named, type Node, objectKey } from "./objects.ts";
import { HTTP, unlessRefused } from "./refusal.ts";
import { eventsIn, PROTOBUF, requireEventSize, serviceFrom, sliceFrom, versionOf } from "./wire.ts";

/** The server ends a watch after between once and twice this. One that outlasts that by the second has lost its peer. */
const WATCH_SECONDS = 300;
const GRACE_SECONDS = 30;
const FIRST_PAUSE_MS = 1000;
/** A watch that ends sooner than this was cut off. */
const HASTY_MS = 60_000;
/** A kubelet updates its Node every five minutes, and kube-proxy is sent each update. */
const NODE_MS = 600_000;

interface Mirror<Item> {
  /** Resolves once the first list has ended, well or not. */
  firstTry: Promise<void>;
  /** As they were last heard of. Undefined until a list has succeeded. */
  items(): Item[] | undefined;
  /** Why they may be out of date. */
  failure(): unknown;
}

interface Scope {
  namespace?: string;
  query?: Record<string, string>;
  /** Between tries that fail, before jitter doubles it. */
  longestPauseMs?: number;
  /** A watch that is silent for so long is opened anew. The server sends a bookmark every minute. */
  silenceMs?: number;
}

const jsonEvent = z.object({
  type: z.string(),
  object: z.looseObject({ metadata: z.looseObject({ resourceVersion: z.optional(z.string()) }) }),
});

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

/** Each object is decoded only if it is asked for, since a bookmark's and an error's are not of the kind. */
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

/** It runs for as long as the process does. */
export function mirrorOf<Item extends Named>(api: Api, kind: ResourceKind<Item>, scope: Scope = {}): Mirror<Item> {
  const { namespace, query, longestPauseMs = HASTY_MS, silenceMs } = scope;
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
      // Version 0 is served from the server's cache, as kube-proxy's first list is.
      const listed = await listAll(api, kind, { ...query, resourceVersion: "0" }, namespace);
      items = new Map(listed.items.map((item) => [objectKey(item), item]));
      version = listed.version;
      failure = undefined;
      firstTry.resolve();
    }
    if (!(await follow(version))) version = undefined;
  }

  async function keepCurrent(): Promise<never> {
    // A watch that has run its time is opened again at once, since the right to do so may be about to go.
    for (let pauseMs = 0; ; await sleep(pauseMs * (1 + Math.random()))) {
      const isHasty = deadlineIn(HASTY_MS);
      await listAndFollow().catch((error: unknown) => {
        failure = error;
      });
      firstTry.resolve();
      pauseMs = isHasty() > 0 || failure ? Math.min(2 * pauseMs || FIRST_PAUSE_MS, longestPauseMs) : 0;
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
  let known: { node: Node; isFresh: () => number } | undefined;
  return async () => {
    const copies = { services: await current(services), slices: await current(slices) };
    if (!known?.isFresh()) known = { node: await readNode(api, nodeName), isFresh: deadlineIn(NODE_MS) };
    return { ...copies, node: known.node };
  };
}
