// Decides from a DaemonSet's spec whether it still wants a pod on a node, and whether that pod would enforce.

import * as z from "zod/mini";
import type { Mode } from "../cni/settings.ts";
import { nullableList, nullableText } from "../host/schema.ts";
import type { ClusterNode } from "./nodes.ts";

const labels = () => z.nullish(z.record(z.string(), z.string()));

const requirement = z.object({ key: z.string(), operator: z.string(), values: nullableList(z.string()) });
const term = z.object({ matchExpressions: nullableList(requirement), matchFields: nullableList(requirement) });
const toleration = z.object({
  key: nullableText(),
  operator: nullableText(),
  value: nullableText(),
  effect: nullableText(),
});
const required = z.nullish(z.object({ nodeSelectorTerms: z.array(term) }));

const daemonSet = z.object({
  metadata: z.object({
    name: z.string(),
    namespace: z.string(),
    uid: z.string(),
    generation: z.number(),
    deletionTimestamp: nullableText(),
  }),
  spec: z.object({
    template: z.object({
      spec: z.object({
        nodeSelector: labels(),
        affinity: z.nullish(
          z.object({ nodeAffinity: z.nullish(z.object({ requiredDuringSchedulingIgnoredDuringExecution: required })) }),
        ),
        tolerations: nullableList(toleration),
        containers: z.array(z.object({ command: nullableList(z.string()), args: nullableList(z.string()) })),
      }),
    }),
  }),
});
export type DaemonSet = z.output<typeof daemonSet>;

export const DAEMON_SETS = { group: "/apis/apps/v1", plural: "daemonsets", labels: "", schema: daemonSet };

/** Kubernetes sets these taints while a node is down or shutting down, and removes them when it is back. */
const TEMPORARY_TAINT = /^node\.(cloudprovider\.)?kubernetes\.io\//;

/**
 * Why the DaemonSet's controller would delete its pod on this node and not replace it. With `byNewPod`, why it would
 * make no pod here: a NoSchedule taint lets a running pod stay, but keeps the next one away.
 */
export function whyUnwanted({ spec }: DaemonSet, node: ClusterNode, { byNewPod = false } = {}): string | undefined {
  const { nodeSelector, affinity, tolerations } = spec.template.spec;
  const nodeLabels = new Map(Object.entries(node.metadata.labels ?? {}));
  if (Object.entries(nodeSelector ?? {}).some(([key, value]) => nodeLabels.get(key) !== value))
    return "its nodeSelector leaves this node out";

  const fields = new Map([["metadata.name", node.metadata.name]]);
  const matches = ({ matchExpressions, matchFields }: z.output<typeof term>) => {
    const results = [
      ...(matchExpressions ?? []).map((each) => isMet(each, nodeLabels)),
      ...(matchFields ?? []).map((each) => isMet(each, fields)),
    ];
    // Kubernetes lets an empty term match no node.
    return results.length > 0 && results.every(Boolean);
  };
  const terms = affinity?.nodeAffinity?.requiredDuringSchedulingIgnoredDuringExecution?.nodeSelectorTerms;
  if (terms && !terms.some(matches)) return "its affinity leaves this node out";

  const untolerated = node.spec.taints?.find(
    (taint) =>
      (taint.effect === "NoExecute" || (byNewPod && taint.effect === "NoSchedule")) &&
      !TEMPORARY_TAINT.test(taint.key) &&
      !tolerations?.some(
        ({ key, operator, value, effect }) =>
          (!effect || effect === taint.effect) &&
          (!key || key === taint.key) &&
          ((operator || "Equal") !== "Equal" || (value ?? "") === (taint.value ?? "")),
      ),
  );
  return untolerated && `it does not tolerate the taint ${untolerated.key}`;
}

/** What the DaemonSet's new pods are for. */
export function purposeOf({ spec }: DaemonSet): "uninstall" | Mode {
  const lines = spec.template.spec.containers.map(({ command, args }) =>
    [...(command ?? []), ...(args ?? [])].join(" "),
  );
  if (lines.some((line) => /\bledger uninstall\b/.test(line))) return "uninstall";
  return lines.some((line) => /\bledger watch .*--mode[= ]report\b/.test(line)) ? "report" : "enforce";
}

/** An unknown selector operator counts as met, because ledger leaves a node only on proof. */
function isMet({ key, operator, values }: z.output<typeof requirement>, actual: Map<string, string>): boolean {
  const value = actual.get(key);
  const isListed = value !== undefined && (values ?? []).includes(value);
  const results = new Map([
    ["In", isListed],
    ["NotIn", !isListed],
    ["Exists", value !== undefined],
    ["DoesNotExist", value === undefined],
    ["Gt", Number(value) > Number(values?.[0])],
    ["Lt", Number(value) < Number(values?.[0])],
  ]);
  return results.get(operator) ?? true;
}
