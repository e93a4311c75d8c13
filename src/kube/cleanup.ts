// Removes what a deleted release leaves in the cluster.

import * as z from "zod/mini";
import { deadlineIn, sleep } from "../host/clock.ts";
import { inBlocks } from "../host/collections.ts";
import type { Api } from "./api.ts";
import { hasCondition, removeCondition } from "./condition.ts";
import { DAEMON_SETS } from "./daemonset.ts";
import { OWN_PODS } from "./fleet.ts";
import { listAll } from "./list.ts";
import { isReady, NODES } from "./nodes.ts";
import type { ObjectName } from "./objects.ts";
import { HTTP, unlessRefused } from "./refusal.ts";

const AT_ONCE = 20;
/** Longer than the pods' grace period. */
const PODS_END_MS = 60_000;
const POLL_MS = 2000;

/** Returns the names of the Nodes that had the condition. */
export async function clearConditions(api: Api, dryRun: boolean): Promise<string[]> {
  const nodes = (await listAll(api, NODES)).items.filter(hasCondition).map(({ metadata }) => metadata.name);
  for (const block of inBlocks(dryRun ? [] : nodes, AT_ONCE))
    await Promise.all(block.map((node) => removeCondition(api, node)));
  return nodes;
}

/** Does not wait for a node that is down. Throws if the DaemonSet still exists, because its pods need their account. */
export async function awaitPodsEnd(api: Api, { namespace, name }: ObjectName): Promise<void> {
  const { items: sets } = await listAll(api, DAEMON_SETS, { fieldSelector: `metadata.name=${name}` }, namespace);
  if (sets.some(({ metadata }) => !metadata.deletionTimestamp))
    throw new Error(`the DaemonSet ${namespace}/${name} still exists; run helm uninstall first`);
  const ready = new Set((await listAll(api, NODES)).items.filter(isReady).map(({ metadata }) => metadata.name));
  for (const end = deadlineIn(PODS_END_MS); end() > 0; await sleep(POLL_MS)) {
    const { items: pods } = await listAll(api, OWN_PODS, {}, namespace);
    if (!pods.some(({ spec }) => ready.has(spec.nodeName ?? ""))) return;
  }
}

/** Deletes the rights before the policy that confines them. */
export async function deleteAccount(api: Api, { namespace, name }: ObjectName): Promise<void> {
  for (const path of [
    `/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/${name}`,
    `/apis/rbac.authorization.k8s.io/v1/clusterroles/${name}`,
    `/api/v1/namespaces/${namespace}/serviceaccounts/${name}`,
    `/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings/${name}-own-node`,
    `/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies/${name}-own-node`,
  ])
    await unlessRefused(HTTP.notFound, api.call({ method: "DELETE", path }, z.object({})));
}
