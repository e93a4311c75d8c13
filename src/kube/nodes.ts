// A Node, as `watch` and `ledger status` read it, and the report that `watch` keeps in one of its annotations. The
// report outlives its pod, so it also marks the node as installed until an uninstall removes it.

import * as z from "zod/mini";
import { podSchema } from "../cni/names.ts";
import type { Mode } from "../cni/settings.ts";
import { MODE_LABEL, MODES } from "../cni/settings.ts";
import { maybeText, nullableList, nullableText, texts } from "../host/schema.ts";
import type { Api } from "./api.ts";
import { HTTP, unlessRefused } from "./refusal.ts";

export const REPORT_ANNOTATION = "cni-ledger/status";

export const conditions = nullableList(
  z.object({ type: z.string(), status: z.string(), lastTransitionTime: nullableText() }),
);

const clusterNode = z.object({
  metadata: z.object({
    name: z.string(),
    uid: nullableText(),
    labels: z.nullish(z.record(z.string(), z.string())),
    annotations: z.nullish(z.object({ [REPORT_ANNOTATION]: nullableText() })),
  }),
  spec: z.object({ taints: nullableList(z.object({ key: z.string(), value: nullableText(), effect: z.string() })) }),
  status: z.nullish(z.object({ conditions })),
});
export type ClusterNode = z.output<typeof clusterNode>;

export const NODES = { group: "/api/v1", plural: "nodes", labels: "", schema: clusterNode };

/** Nothing in it changes while the node is healthy, because each write of a Node goes to all who watch Nodes. */
export const nodeReport = z.object({
  pod: z.string(),
  version: z.string(),
  mode: z.enum(MODES),
  because: z.string(),
  /** While the pod is ready and there is no `lastSweep`, the last good sweep is no older than this. */
  sweptWithinSeconds: z.number(),
  /** The time of the last good sweep or "never", if that is longer ago. */
  lastSweep: maybeText(),
  deadPorts: z.array(
    z.object({
      code: z.string(),
      pod: z.optional(podSchema()),
      hostPorts: texts(),
      since: z.string(),
      reason: z.string(),
    }),
  ),
  /** The codes of the other findings that raise an alert. */
  faults: texts(),
  /** Why the plugin is not in the chain, although it should be. */
  unprotected: maybeText(),
  /** The first check that could not run. */
  unchecked: maybeText(),
});
export type NodeReport = z.output<typeof nodeReport>;

export const reportTextOf = ({ metadata }: ClusterNode): string | undefined =>
  metadata.annotations?.[REPORT_ANNOTATION] ?? undefined;

export const conditionIn = ({ status }: Pick<ClusterNode, "status">, type: string) =>
  status?.conditions?.find((each) => each.type === type);

export const isReady = (object: Pick<ClusterNode, "status">): boolean =>
  conditionIn(object, "Ready")?.status === "True";

/** `null` removes the report. It is written through the status, for which the pod has a right already. */
export async function writeReport(api: Api, node: string, text: string | null): Promise<void> {
  const body = { metadata: { annotations: { [REPORT_ANNOTATION]: text } } };
  await api.call({ method: "PATCH", path: `/api/v1/nodes/${node}/status`, body }, z.object({}));
}

export const removeReport = (api: Api, node: string): Promise<void> =>
  unlessRefused(HTTP.notFound, writeReport(api, node, null));

/** Undefined if the label has a value that is no mode. */
export function modeLabelOf({ metadata }: ClusterNode): Mode | "unset" | undefined {
  const value = metadata.labels?.[MODE_LABEL];
  return value === undefined ? "unset" : MODES.find((mode) => mode === value);
}

export const whyLabelIsIgnored = (node: ClusterNode): string | undefined =>
  modeLabelOf(node)
    ? undefined
    : `the label ${MODE_LABEL}=${node.metadata.labels?.[MODE_LABEL]} changes nothing: it must be report or enforce`;
