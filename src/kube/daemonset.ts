// Decides from a DaemonSet's spec whether it still wants a pod on a node, and whether that pod would enforce.

import * as z from "zod/mini";

const list = <Item extends z.ZodMiniType>(item: Item) => z.nullish(z.array(item));
const text = () => z.nullish(z.string());
const labels = () => z.nullish(z.record(z.string(), z.string()));

const requirement = z.object({ key: z.string(), operator: z.string(), values: list(z.string()) });
const term = z.object({ matchExpressions: list(requirement), matchFields: list(requirement) });
const toleration = z.object({ key: text(), operator: text(), value: text(), effect: text() });
const required = z.nullish(z.object({ nodeSelectorTerms: z.array(term) }));

export const daemonSet = z.object({
  metadata: z.object({
    name: z.string(),
    namespace: z.string(),
    uid: z.string(),
    generation: z.number(),
    deletionTimestamp: text(),
  }),
  spec: z.object({
    template: z.object({
      spec: z.object({
        nodeSelector: labels(),
        affinity: z.nullish(
          z.object({ nodeAffinity: z.nullish(z.object({ requiredDuringSchedulingIgnoredDuringExecution: required })) }),
        ),
        tolerations: list(toleration),
        containers: z.array(z.object({ command: list(z.string()), args: list(z.string()) })),
      }),
    }),
  }),
});
export type DaemonSet = z.output<typeof daemonSet>;

export const scheduledNode = z.object({
  metadata: z.object({ name: z.string(), labels: labels() }),
  spec: z.object({ taints: list(z.object({ key: z.string(), value: text(), effect: z.string() })) }),
});
export type ScheduledNode = z.output<typeof scheduledNode>;

/** Kubernetes sets these taints while a node is down or shutting down, and removes them when it is back. */
const TEMPORARY_TAINT = /^node\.(cloudprovider\.)?kubernetes\.io\//;

/** Why the DaemonSet's controller would delete its pod on this node and not replace it. */
export function whyUnwanted({ spec }: DaemonSet, node: ScheduledNode): string | undefined {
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

  const evicting = node.spec.taints?.find(
    (taint) =>
      taint.effect === "NoExecute" &&
      !TEMPORARY_TAINT.test(taint.key) &&
      !tolerations?.some(
        ({ key, operator, value, effect }) =>
          (!effect || effect === taint.effect) &&
          (!key || key === taint.key) &&
          ((operator || "Equal") !== "Equal" || (value ?? "") === (taint.value ?? "")),
      ),
  );
  return evicting && `it does not tolerate the taint ${evicting.key}`;
}

/** Whether the DaemonSet's new pods would change no rule, because they uninstall or run in report mode. */
export const stopsEnforcing = ({ spec }: DaemonSet): boolean =>
  spec.template.spec.containers.some(({ command, args }) =>
    /\bledger (uninstall\b|watch .*--mode[= ]report\b)/.test([...(command ?? []), ...(args ?? [])].join(" ")),
  );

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
