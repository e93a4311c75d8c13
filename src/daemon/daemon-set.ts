// Follows what the cluster wants of this pod: its Node's label, and its DaemonSet's spec. A rollout stalls at the first
// node that is down, so it cannot be relied on to stop all pods.
//
// The DaemonSet itself is not watched, because its status changes with every pod of the fleet. The chart has a
// ConfigMap of the same name, which changes with the mode, and that makes each pod read the DaemonSet again. Deleting a
// release also deletes the pod's right to read, after which only the watch that is already open still gets an event.

import * as z from "zod/mini";
import { type Deadline, deadlineIn, sleep } from "../host/clock.ts";
import { attemptAsync, errorOf, type Failure, messageOf, okValue } from "../host/failure.ts";
import { nullableText } from "../host/schema.ts";
import type { Api } from "../kube/api.ts";
import { DAEMON_SETS, type DaemonSet, purposeOf, whyUnwanted } from "../kube/daemonset.ts";
import { listAll } from "../kube/list.ts";
import { mirrorOf } from "../kube/mirror.ts";
import { type ClusterNode, modeLabelOf, NODES } from "../kube/nodes.ts";
import type { ObjectName } from "../kube/objects.ts";
import { HTTP, isRefusal } from "../kube/refusal.ts";
import type { DesiredState } from "../verdict/mode.ts";

const ASK_MS = 5000;
/** With these two limits, a change arrives within two minutes, even if the connection has died silently. */
const PATIENCE = { longestPauseMs: 10_000, silenceMs: 90_000 };
/** How long a 401 or 403 is tolerated, because an API server that is starting refuses everybody for a moment. */
const REFUSAL_MS = 60_000;
/** The pause between two reads of the DaemonSet. It doubles from the first value while a change is expected. */
const REREAD_MS = { first: 1000, inDoubt: 20_000, atRest: 600_000 };

const metadata = z.object({ name: z.string(), resourceVersion: z.string(), deletionTimestamp: nullableText() });
const CONFIG_MAPS = { group: "/api/v1", plural: "configmaps", labels: "", schema: z.object({ metadata }) };

export interface OwnDaemonSet {
  /** What the cluster is known to want. A key is absent until its source has been read. */
  desired(): Promise<DesiredState>;
  /** The last known state of this pod's Node. */
  node(): ClusterNode | undefined;
  /** Asks why no pod will take this one's place. Undefined if one will. Throws if that cannot be found out. */
  whyLastPod(): Promise<string | undefined>;
  trouble(): string | undefined;
}

export function followDaemonSet(api: Api, { namespace, name }: ObjectName, nodeName: string): OwnDaemonSet {
  const title = `the DaemonSet ${namespace}/${name}`;
  // Bypass the API server's cache, which could have an older label than the one that is stored.
  const byName = (wanted: string) => ({ fieldSelector: `metadata.name=${wanted}`, resourceVersion: "" });
  const nodes = mirrorOf(api, NODES, { query: byName(nodeName), ...PATIENCE });
  const configMaps = mirrorOf(api, CONFIG_MAPS, { namespace, query: byName(name), ...PATIENCE });
  const listSets = async () =>
    (await listAll(api, { ...DAEMON_SETS, timeoutMs: ASK_MS }, byName(name), namespace)).items;
  const node = () => nodes.items()?.[0];
  const configVersion = () => configMaps.items()?.[0]?.metadata.resourceVersion;

  const spec = specReader(listSets);
  /** The last version that existed. */
  let seenConfig: string | undefined;
  let refusalTolerated: Deadline | undefined;

  function whyUnwantedBy([set]: DaemonSet[], own?: ClusterNode, options?: { byNewPod: boolean }) {
    if (!set || set.metadata.deletionTimestamp) return `${title} is gone`;
    const why = own && whyUnwanted(set, own, options);
    return why && `${title} no longer wants this node: ${why}`;
  }

  function isRefusedForGood(): boolean {
    const isRefused = isUnauthorized(nodes.failure() ?? spec.failure);
    refusalTolerated = isRefused ? (refusalTolerated ?? deadlineIn(REFUSAL_MS)) : undefined;
    return refusalTolerated?.() === 0;
  }

  const isReleaseDeleted = () => seenConfig !== undefined && configMaps.items()?.length === 0;

  async function isNamespaceDeleted(): Promise<boolean> {
    const path = `/api/v1/namespaces/${namespace}`;
    return Boolean((await api.call({ path, timeoutMs: ASK_MS }, z.object({ metadata }))).metadata.deletionTimestamp);
  }

  const firstTries = Promise.race([Promise.all([nodes.firstTry, configMaps.firstTry]), sleep(ASK_MS)]);

  return {
    node,
    async desired() {
      await firstTries;
      if (configVersion() && configVersion() !== seenConfig) spec.expectChange();
      seenConfig = configVersion() ?? seenConfig;
      const own = node();
      // The spec may have changed together with the Node's labels, so a spec that leaves this node out must be recent.
      const isInDoubt = isReleaseDeleted() || (spec.sets && whyUnwantedBy(spec.sets, own));
      const sets = await spec.refresh(isInDoubt ? REREAD_MS.inDoubt : REREAD_MS.atRest);
      const label = own && modeLabelOf(own);
      const known = label ? { label } : {};
      // This happens on a node that was cut off while its pod or its service account was deleted.
      if (isRefusedForGood()) return { ...known, unwanted: "the API server no longer accepts this pod" };
      if (spec.failure && isReleaseDeleted()) return { ...known, unwanted: `${title} is gone` };
      if (!sets) return known;
      const purpose = sets[0] && purposeOf(sets[0]);
      return {
        ...known,
        unwanted: whyUnwantedBy(sets, own) ?? (purpose === "uninstall" ? `${title} uninstalls` : undefined),
        veto: purpose === "report" ? `${title} no longer enforces` : undefined,
      };
    },
    async whyLastPod() {
      const [listed, own, isDeleted] = await Promise.all([
        attemptAsync(listSets),
        attemptAsync(() => listAll(api, { ...NODES, timeoutMs: ASK_MS }, byName(nodeName))),
        attemptAsync(isNamespaceDeleted),
      ]);
      // Kubernetes deletes a namespace's pods first, while their DaemonSet still exists.
      if (okValue(isDeleted)) return `the namespace ${namespace} is being deleted`;
      if (listed.ok) return whyUnwantedBy(listed.value, okValue(own)?.items[0], { byNewPod: true });
      // The event of the deletion may still be on its way over the open watch.
      const eventDue = deadlineIn(isUnauthorized(listed.error) ? ASK_MS : 0);
      while (eventDue() > 0 && !isReleaseDeleted()) await sleep(100);
      if (isReleaseDeleted()) return `${title} is gone`;
      throw listed.error;
    },
    trouble() {
      if (nodes.failure()) return `cannot follow the Node ${nodeName}: ${messageOf(nodes.failure())}`;
      if (nodes.items()?.length === 0) return `the cluster has no Node ${nodeName}`;
      const failure = configMaps.failure() ?? spec.failure;
      return failure ? `cannot follow ${title}: ${messageOf(failure)}` : undefined;
    },
  };
}

const isUnauthorized = (error: unknown) => isRefusal(error, HTTP.unauthorized, HTTP.forbidden);

/** Keeps the last list of the DaemonSet, which is empty if that is gone. */
function specReader(list: () => Promise<DaemonSet[]>) {
  let readAt = 0;
  let pauseMs = 0;
  const reader = {
    sets: undefined as DaemonSet[] | undefined,
    failure: undefined as Failure | undefined,
    /** Helm applies the ConfigMap before the DaemonSet, so the reads go on until the spec has changed. */
    expectChange() {
      pauseMs = 0;
    },
    async refresh(longestPauseMs: number) {
      const { sets, failure } = reader;
      if (performance.now() - readAt < Math.min(pauseMs, failure ? REREAD_MS.inDoubt : longestPauseMs)) return sets;
      const read = await attemptAsync(list);
      const isNew = read.ok && (!sets || sets[0]?.metadata.generation !== read.value[0]?.metadata.generation);
      readAt = performance.now();
      pauseMs = isNew ? REREAD_MS.atRest : 2 * pauseMs || REREAD_MS.first;
      reader.failure = errorOf(read);
      reader.sets = okValue(read) ?? sets;
      return reader.sets;
    },
  };
  return reader;
}
