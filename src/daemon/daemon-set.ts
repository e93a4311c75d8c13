// A pod follows the DaemonSet that made it. A rollout stalls at the first node that is down, so it cannot be how a fleet
// learns to stop. And a deleted release takes the pod's account along, after which only a watch that is open still hears.

import { type Deadline, deadlineIn, sleep } from "../host/clock.ts";
import { attemptAsync, messageOf } from "../host/failure.ts";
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
/** With these, a change is heard within two minutes, also over a connection that has died without a word. */
const LONGEST_PAUSE_MS = 10_000;
const SILENCE_MS = 90_000;
/** An API server that is starting refuses everybody for a moment. */
const REFUSAL_MS = 60_000;
const NODE_MS = 60_000;

interface DaemonSetState {
  /** Why this node is to have no pod any more. */
  unwanted?: string;
  /** Why no rule may be changed, whatever this pod's own flags say. */
  forcesReport?: string;
}

export interface OwnDaemonSet {
  /** As last heard. Undefined if nothing was ever heard. */
  state(): Promise<DaemonSetState | undefined>;
  /** As it is now. Throws if that cannot be told. */
  ask(): Promise<DaemonSetState>;
  trouble(): string | undefined;
}

export function followDaemonSet(api: Api, { namespace, name }: ObjectName, nodeName: string): OwnDaemonSet {
  const title = `the DaemonSet ${namespace}/${name}`;
  const query = { fieldSelector: `metadata.name=${name}` };
  const mirror = mirrorOf(api, KIND, { namespace, query, longestPauseMs: LONGEST_PAUSE_MS, silenceMs: SILENCE_MS });
  let known: { spec: string; node?: ScheduledNode; isFresh: Deadline } | undefined;
  let patience: Deadline | undefined;

  /** A canary is labelled first and selected then, so a Node that was read before the spec changed says nothing. */
  async function nodeFor(set: DaemonSet, isUrgent: boolean): Promise<ScheduledNode | undefined> {
    const spec = `${set.metadata.uid} ${set.metadata.generation}`;
    const last = known?.spec === spec ? known : undefined;
    const isSettled = last?.node && !whyUnwanted(set, last.node);
    if (last && !isUrgent && (isSettled || last.isFresh() > 0)) return last.node;
    const path = `/api/v1/nodes/${encodeURIComponent(nodeName)}`;
    const read = await attemptAsync(() => api.call({ path, timeoutMs: ASK_MS }, scheduledNode));
    known = { spec, node: read.ok ? read.value : last?.node, isFresh: deadlineIn(NODE_MS) };
    return known.node;
  }

  async function stateOf([set]: DaemonSet[], isUrgent: boolean): Promise<DaemonSetState> {
    const unwantedBecause = (unwanted: string) => ({ unwanted, forcesReport: unwanted });
    if (!set || set.metadata.deletionTimestamp) return unwantedBecause(`${title} is gone`);
    const node = await nodeFor(set, isUrgent);
    const why = node && whyUnwanted(set, node);
    if (why) return unwantedBecause(`${title} no longer wants this node: ${why}`);
    return stopsEnforcing(set) ? { forcesReport: `${title} no longer enforces` } : {};
  }

  return {
    async state() {
      const isRefused = isRefusal(mirror.failure(), HTTP.unauthorized, HTTP.forbidden);
      patience = isRefused ? (patience ?? deadlineIn(REFUSAL_MS)) : undefined;
      // As a node hears that was cut off while its pod or its account was deleted.
      if (patience?.() === 0) return { forcesReport: "the API server no longer accepts this pod" };
      await Promise.race([mirror.firstTry, sleep(mirror.items() || mirror.failure() ? 0 : ASK_MS)]);
      const sets = mirror.items();
      return sets && stateOf(sets, false);
    },
    async ask() {
      const listed = await attemptAsync(() => listAll(api, { ...KIND, timeoutMs: ASK_MS }, query, namespace));
      if (listed.ok) return stateOf(listed.value.items, true);
      // The deletion may still be on its way to us.
      await sleep(1000);
      const sets = mirror.items();
      const state = sets && (await stateOf(sets, false));
      if (state?.unwanted) return state;
      throw listed.error;
    },
    trouble: () => (mirror.failure() ? `cannot follow ${title}: ${messageOf(mirror.failure())}` : undefined),
  };
}
