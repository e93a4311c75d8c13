// Reads all that `ledger status` needs, in three paged lists, however many nodes there are.

import * as z from "zod/mini";
import { nullableList, nullableText } from "../host/schema.ts";
import type { Api } from "./api.ts";
import { DAEMON_SETS, type DaemonSet } from "./daemonset.ts";
import { listAll } from "./list.ts";
import { type ClusterNode, conditions, NODES } from "./nodes.ts";

const SELECTOR = "app.kubernetes.io/name=ledger";

const waiting = z.nullish(z.object({ reason: nullableText(), message: nullableText() }));

const ownPod = z.object({
  metadata: z.object({ name: z.string(), namespace: z.string(), deletionTimestamp: nullableText() }),
  spec: z.object({ nodeName: nullableText() }),
  status: z.object({
    conditions,
    containerStatuses: nullableList(z.object({ state: z.object({ waiting }) })),
  }),
});
export type OwnPod = z.output<typeof ownPod>;

export const OWN_PODS = { group: "/api/v1", plural: "pods", labels: SELECTOR, schema: ownPod };

export interface Fleet {
  nodes: ClusterNode[];
  pods: OwnPod[];
  daemonSets: DaemonSet[];
}

export async function readFleet(api: Api): Promise<Fleet> {
  const [nodes, pods, daemonSets] = await Promise.all([
    listAll(api, NODES),
    listAll(api, OWN_PODS),
    listAll(api, { ...DAEMON_SETS, labels: SELECTOR }),
  ]);
  return { nodes: nodes.items, pods: pods.items, daemonSets: daemonSets.items };
}
