// A copy of the Services and slices that one list and one watch each keep current, so that a check costs no request.

import { validate } from "../cni/schema.ts";
import { attemptAsync } from "../host/attempt.ts";
import { deadlineIn, sleep } from "../host/clock.ts";
import type { Api } from "./api.ts";
import { bodyOf } from "./api.ts";
import { type Kind, listAll, pathOf, readNode } from "./list.ts";
import { type ClusterState, KINDS, keyOf, type Node, type Service, type Slice } from "./objects.ts";
import { HTTP, unlessRefused } from "./refusal.ts";
import { eventsIn, PROTOBUF, serviceFrom, sliceFrom, versionOf } from "./wire.ts";

/** The server ends a watch after between once and twice this. One that outlasts that by the second has lost its peer. */
const [WATCH_SECONDS, GRACE_SECONDS] = [300, 30];
const [FIRST_PAUSE_MS, LONGEST_PAUSE_MS] = [1000, 60_000];
/** A kubelet updates its Node every five minutes, and kube-proxy is sent each update. */
const NODE_MS = 600_000;

/** The returned function gives the items, and throws while the copy may be out of date. */
function mirrorOf<Item extends Service | Slice>(api: Api, kind: Required<Kind<Item>>) {
  let items = new Map<string, Item>();
  let version: string | undefined;
  let failure: string | undefined;
  const firstTry = Promise.withResolvers<void>();

  /** Returns false if the server no longer has the changes since `version`. */
  async function follow(from: string): Promise<boolean | undefined> {
    const seconds = Math.round(WATCH_SECONDS * (1 + Math.random()));
    const query = { watch: "true", allowWatchBookmarks: "true", resourceVersion: from, timeoutSeconds: `${seconds}` };
    const call = {
      path: pathOf(kind, query),
      accept: `${PROTOBUF};stream=watch`,
      timeoutMs: (seconds + GRACE_SECONDS) * 1000,
    };
    const watched = api.exchange(call, async (response) => {
      failure = undefined;
      for await (const { type, object } of eventsIn(bodyOf(response))) {
        if (type === "ERROR") return false;
        const item = type === "BOOKMARK" ? undefined : validate(kind.schema, kind.fromWire(object));
        if (item && type === "DELETED") items.delete(keyOf(item));
        else if (item) items.set(keyOf(item), item);
        version = versionOf(object);
      }
      return true;
    });
    return unlessRefused(HTTP.gone, watched);
  }

  async function keepCurrent(): Promise<never> {
    for (let pauseMs = FIRST_PAUSE_MS; ; await sleep(pauseMs * (1 + Math.random()))) {
      const isHasty = deadlineIn(LONGEST_PAUSE_MS);
      const ran = await attemptAsync(async () => {
        if (version === undefined) {
          // Version 0 is served from the server's cache, as kube-proxy's first list is.
          const listed = await listAll(api, kind, { resourceVersion: "0" });
          [items, version, failure] = [
            new Map(listed.items.map((item) => [keyOf(item), item])),
            listed.version,
            undefined,
          ];
          firstTry.resolve();
        }
        if (!(await follow(version))) version = undefined;
      });
      if (!ran.ok) failure = ran.why;
      firstTry.resolve();
      pauseMs = isHasty() > 0 ? Math.min(2 * pauseMs, LONGEST_PAUSE_MS) : FIRST_PAUSE_MS;
    }
  }

  void keepCurrent();
  return async (): Promise<Item[]> => {
    await firstTry.promise;
    if (failure) throw new Error(failure);
    return [...items.values()];
  };
}

/** It runs for as long as the process does. */
export function mirrorCluster(api: Api, nodeName: string): () => Promise<ClusterState> {
  const [services, slices] = [
    mirrorOf(api, { ...KINDS.services, fromWire: serviceFrom }),
    mirrorOf(api, { ...KINDS.slices, fromWire: sliceFrom }),
  ];
  let known: { node: Node; isFresh: () => number } | undefined;
  return async () => {
    const copies = { services: await services(), slices: await slices() };
    if (!known?.isFresh()) known = { node: await readNode(api, nodeName), isFresh: deadlineIn(NODE_MS) };
    return { ...copies, node: known.node };
  };
}
