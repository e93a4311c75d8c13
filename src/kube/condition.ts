// The Node's condition `HostPortProblem`. Conditions merge by type, so a patch touches no other.

import * as z from "zod/mini";
import type { Api } from "./api.ts";
import { shortened } from "./events.ts";

const TYPE = "HostPortProblem";
const HEARTBEAT_MS = 300_000;

export interface Condition {
  status: "True" | "False" | "Unknown";
  reason: string;
  message: string;
}

const stored = z.object({ type: z.string(), status: z.string() });
const patchedNode = z.object({ status: z.object({ conditions: z.nullish(z.array(stored)) }) });

/** Returns our condition as it is afterwards. */
async function patch(api: Api, node: string, condition?: object) {
  const body = condition ? { status: { conditions: [{ type: TYPE, ...condition }] } } : {};
  const { status } = await api.call({ method: "PATCH", path: `/api/v1/nodes/${node}/status`, body }, patchedNode);
  return status.conditions?.find(({ type }) => type === TYPE);
}

/** The returned function writes on a change, and otherwise as a heartbeat. */
export function conditionWriter(api: Api, node: string): (condition: Condition) => Promise<void> {
  let last: { text: string; at: number } | undefined;
  return async ({ status, reason, message }) => {
    const [text, now] = [`${status} ${reason} ${message}`, new Date().toISOString()];
    if (last?.text === text && performance.now() - last.at < HEARTBEAT_MS) return;
    // An empty patch reads the Node without the right to get one. It may have been made anew since our last write.
    const before = await patch(api, node);
    await patch(api, node, {
      ...{ status, reason, message: shortened(message), lastHeartbeatTime: now },
      ...(before?.status !== status && { lastTransitionTime: now }),
    });
    last = { text, at: performance.now() };
  };
}

/** Nothing else removes a condition whose writer is gone. */
export const removeCondition = async (api: Api, node: string): Promise<void> =>
  void (await patch(api, node, { $patch: "delete" }));
