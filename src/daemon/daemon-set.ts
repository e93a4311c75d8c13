// Watches the DaemonSet that made this pod. A rollout stalls at the first node that is down, so it cannot be relied on
// to stop all pods. And deleting a release deletes the pod's service account, after which only an API watch that is
// already open still gets events.

import { type Deadline, deadlineIn, sleep } from "../host/clock.ts";
import { attemptAsync, messageOf, okValue } from "../host/failure.ts";
import type { Api } from "../kube/api.ts";
import {
  type DaemonSet,
  daemonSet,
  type ScheduledNode,
  scheduledNode,
  stopsEnforcing,
  whyUnwanted,
} from "../kube/daemonset.ts";
import { listAll } from "../kube/list.ts";
import { mirrorOf } from "../kube/mirror.ts";
import type { ObjectName } from "../kube/objects.ts";
import { HTTP, isRefusal } from "../kube/refusal.ts";

const KIND = { group: "/apis/apps/v1", plural: "daemonsets", labels: "", schema: daemonSet };
const ASK_MS = 5000;
/** With these two limits, a change arrives within two minutes, even if the connection has died silently. */
const LONGEST_PAUSE_MS = 10_000;
const SILENCE_MS = 90_000;
/** How long a 401 or 403 is tolerated, because an API server that is starting refuses everybody for a moment. */
const REFUSAL_MS = 60_000;
const NODE_CACHE_MS = 60_000;

interface DaemonSetState {
  /** Why the DaemonSet no longer wants a pod on this node. */
  unwanted?: string;
  /** Why no rule may be changed, whatever this pod's own flags say. */
  forcesReport?: string;
}

export interface OwnDaemonSet {
  /** The last state that was received. Undefined if none was. */
  state(): Promise<DaemonSetState | undefined>;
  /** Asks for the current state. Throws if that cannot be found out. */
  ask(): Promise<DaemonSetState>;
  trouble(): string | undefined;
}

export function followDaemonSet(api: Api, { namespace, name }: ObjectName, nodeName: string): OwnDaemonSet {
  const title = `the DaemonSet ${namespace}/${name}`;
  const query = { fieldSelector: `metadata.name=${name}` };
  const mirror = mirrorOf(api, KIND, { namespace, query, longestPauseMs: LONGEST_PAUSE_MS, silenceMs: SILENCE_MS });
  let cached: { spec: string; node?: ScheduledNode; isFresh: Deadline } | undefined;
  let refusalTolerated: Deadline | undefined;

  /**
   * Reads the Node again whenever the spec changes. An operator labels a canary node and then selects it in the spec,
   * so an earlier copy of the Node may lack the label.
   */
  async function nodeFor(set: DaemonSet, mustReadNode: boolean): Promise<ScheduledNode | undefined> {
    const spec = `${set.metadata.uid} ${set.metadata.generation}`;
    const last = cached?.spec === spec ? cached : undefined;
    const isWanted = last?.node && !whyUnwanted(set, last.node);
    if (last && !mustReadNode && (isWanted || last.isFresh() > 0)) return last.node;
    const path = `/api/v1/nodes/${encodeURIComponent(nodeName)}`;
    const read = await attemptAsync(() => api.call({ path, timeoutMs: ASK_MS }, scheduledNode));
    cached = { spec, node: okValue(read) ?? last?.node, isFresh: deadlineIn(NODE_CACHE_MS) };
    return cached.node;
  }

  async function stateOf([set]: DaemonSet[], mustReadNode: boolean): Promise<DaemonSetState> {
    const unwantedBecause = (unwanted: string) => ({ unwanted, forcesReport: unwanted });
    if (!set || set.metadata.deletionTimestamp) return unwantedBecause(`${title} is gone`);
    const node = await nodeFor(set, mustReadNode);
    const why = node && whyUnwanted(set, node);
    if (why) return unwantedBecause(`${title} no longer wants this node: ${why}`);
    return stopsEnforcing(set) ? { forcesReport: `${title} no longer enforces` } : {};
  }

  return {
    async state() {
      const isRefused = isRefusal(mirror.failure(), HTTP.unauthorized, HTTP.forbidden);
      refusalTolerated = isRefused ? (refusalTolerated ?? deadlineIn(REFUSAL_MS)) : undefined;
      // This happens on a node that was cut off while its pod or its service account was deleted.
      if (refusalTolerated?.() === 0) return { forcesReport: "the API server no longer accepts this pod" };
      await Promise.race([mirror.firstTry, sleep(mirror.items() || mirror.failure() ? 0 : ASK_MS)]);
      const sets = mirror.items();
      return sets && stateOf(sets, false);
    },
    async ask() {
      const listed = await attemptAsync(() => listAll(api, { ...KIND, timeoutMs: ASK_MS }, query, namespace));
      if (listed.ok) return stateOf(listed.value.items, true);
      // The event of the deletion may still be on its way over the open watch.
      await sleep(1000);
      const sets = mirror.items();
      const state = sets && (await stateOf(sets, false));
      if (state?.unwanted) return state;
      throw listed.error;
    },
    trouble: () => (mirror.failure() ? `cannot follow ${title}: ${messageOf(mirror.failure())}` : undefined),
  };
}
