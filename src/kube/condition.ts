// The condition `HostPortProblem`, on the Node or on ledger's own Pod. Conditions merge by type, so a patch changes no
// other condition.

import * as z from "zod/mini";
import type { Api } from "./api.ts";
import { shortened } from "./events.ts";
import type { ObjectName } from "./objects.ts";
import { HTTP, unlessRefused } from "./refusal.ts";

const TYPE = "HostPortProblem";
const HEARTBEAT_MS = 300_000;
const PATCH_MS = 10_000;

export interface Condition {
  status: "True" | "False" | "Unknown";
  reason: string;
  message: string;
}

/** An object that has conditions. */
export interface ConditionTarget {
  kind: string;
  path: string;
  /** The name of the condition's field for the time of the last check. */
  heartbeat: string;
}

export const nodeTarget = (name: string): ConditionTarget => ({
  kind: "node",
  path: `/api/v1/nodes/${name}`,
  heartbeat: "lastHeartbeatTime",
});

/** A Pod's condition is deleted with the Pod, so it cannot be left behind out of date. */
export const podTarget = ({ namespace, name }: ObjectName): ConditionTarget => ({
  kind: "pod",
  path: `/api/v1/namespaces/${namespace}/pods/${name}`,
  heartbeat: "lastProbeTime",
});

const stored = z.object({ type: z.string(), status: z.string() });
const patched = z.object({ status: z.object({ conditions: z.nullish(z.array(stored)) }) });

/** The returned function writes the condition when it has changed, and otherwise every five minutes. */
export function conditionWriter(api: Api, target: ConditionTarget): (condition: Condition) => Promise<void> {
  let last: { text: string; at: number } | undefined;
  return async ({ status, reason, message }) => {
    const text = `${status} ${reason} ${message}`;
    const now = new Date().toISOString();
    if (last?.text === text && performance.now() - last.at < HEARTBEAT_MS) return;
    // Read the status first, because the Node may have been recreated since the last write.
    const before = await patch(api, target);
    await patch(api, target, {
      status,
      reason,
      message: shortened(message),
      [target.heartbeat]: now,
      ...(before?.status !== status && { lastTransitionTime: now }),
    });
    last = { text, at: performance.now() };
  };
}

/** Kubernetes itself never removes a condition whose writer is gone. */
export const removeCondition = async (api: Api, node: string): Promise<void> =>
  void (await unlessRefused(HTTP.notFound, patch(api, nodeTarget(node), { $patch: "delete" })));

export async function nodesWithCondition(api: Api): Promise<string[]> {
  const schema = z.extend(patched, { metadata: z.object({ name: z.string() }) });
  const { listAll } = await import("./list.ts");
  const { items } = await listAll(api, { group: "/api/v1", plural: "nodes", labels: "", schema });
  return items.flatMap(({ metadata, status }) =>
    status.conditions?.some(({ type }) => type === TYPE) ? metadata.name : [],
  );
}

/** Removes a condition that an earlier pod has left. A 403 is ignored, because this pod may lack the permission. */
export const removeLeftCondition = async (api: Api, node: string): Promise<void> =>
  void (await unlessRefused(HTTP.forbidden, removeCondition(api, node)));

/** Returns the condition after the patch. An empty patch reads the object without needing the `get` permission. */
async function patch(api: Api, { path }: ConditionTarget, condition?: object) {
  const body = condition ? { status: { conditions: [{ type: TYPE, ...condition }] } } : {};
  const { status } = await api.call({ method: "PATCH", path: `${path}/status`, body, timeoutMs: PATCH_MS }, patched);
  return status.conditions?.find(({ type }) => type === TYPE);
}
