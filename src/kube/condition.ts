// The condition `HostPortProblem`, on the Node or on ledger's own Pod. Conditions merge by type, so a patch changes no
// other condition.

import * as z from "zod/mini";
import type { Api } from "./api.ts";
import { shortened } from "./events.ts";
import type { ClusterNode } from "./nodes.ts";
import { conditionIn, conditions } from "./nodes.ts";
import type { ObjectName } from "./objects.ts";
import { HTTP, unlessRefused } from "./refusal.ts";

const TYPE = "HostPortProblem";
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
  /** The name of the condition's field for the time of the last write. */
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

const patched = z.object({ status: z.object({ conditions }) });

/**
 * The returned function writes the condition when it has changed. `isLost` says that the object no longer has it, as
 * after a Node was made anew.
 */
export function conditionWriter(api: Api, target: ConditionTarget, isLost?: () => boolean) {
  let written: string | undefined;
  return async ({ status, reason, message }: Condition): Promise<void> => {
    const text = `${status} ${reason} ${message}`;
    const now = new Date().toISOString();
    if (written === text && !isLost?.()) return;
    // An earlier pod may have set the same status, and its time of transition then stays.
    const before = await patch(api, target);
    await patch(api, target, {
      status,
      reason,
      message: shortened(message),
      [target.heartbeat]: now,
      ...(before?.status !== status && { lastTransitionTime: now }),
    });
    written = text;
  };
}

/** Kubernetes itself never removes a condition whose writer is gone. */
export const removeCondition = async (api: Api, node: string): Promise<void> =>
  void (await unlessRefused(HTTP.notFound, patch(api, nodeTarget(node), { $patch: "delete" })));

export const hasCondition = (node: ClusterNode): boolean => conditionIn(node, TYPE) !== undefined;

/** Removes a condition that an earlier pod has left. A 403 is ignored, because this pod may lack the permission. */
export const removeLeftCondition = async (api: Api, node: string): Promise<void> =>
  void (await unlessRefused(HTTP.forbidden, removeCondition(api, node)));

/** Returns the condition after the patch. An empty patch reads the object without needing the `get` permission. */
async function patch(api: Api, { path }: ConditionTarget, condition?: object) {
  const body = condition ? { status: { conditions: [{ type: TYPE, ...condition }] } } : {};
  return conditionIn(
    await api.call({ method: "PATCH", path: `${path}/status`, body, timeoutMs: PATCH_MS }, patched),
    TYPE,
  );
}
