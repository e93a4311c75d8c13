// What a DaemonSet says about one node. Pure.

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

/** Kubernetes sets these while a node is down or shuts down, and lifts them when it is back. */
const PASSING_TAINT = /^node\.(cloudprovider\.)?kubernetes\.io\//;

/** Why the DaemonSet's controller would take its pod off this node and make no other. */
export function whyUnwanted({ spec }: DaemonSet, node: ScheduledNode): string | undefined {
  const { nodeSelector, affinity, tolerations } = spec.template.spec;
  const has = new Map(Object.entries(node.metadata.labels ?? {}));
  if (Object.entries(nodeSelector ?? {}).some(([key, value]) => has.get(key) !== value))
    return "its nodeSelector leaves this node out";

  const fields = new Map([["metadata.name", node.metadata.name]]);
  const matches = ({ matchExpressions, matchFields }: z.output<typeof term>) => {
    const verdicts = [
      ...(matchExpressions ?? []).map((each) => isMet(each, has)),
      ...(matchFields ?? []).map((each) => isMet(each, fields)),
    ];
    // Kubernetes lets an empty term match no node.
    return verdicts.length > 0 && verdicts.every(Boolean);
  };
  const terms = affinity?.nodeAffinity?.requiredDuringSchedulingIgnoredDuringExecution?.nodeSelectorTerms;
  if (terms && !terms.some(matches)) return "its affinity leaves this node out";

  const evicting = node.spec.taints?.find(
    (taint) =>
      taint.effect === "NoExecute" &&
      !PASSING_TAINT.test(taint.key) &&
      !tolerations?.some(
        ({ key, operator, value, effect }) =>
          (!effect || effect === taint.effect) &&
          (!key || key === taint.key) &&
          ((operator || "Equal") !== "Equal" || (value ?? "") === (taint.value ?? "")),
      ),
  );
  return evicting && `it does not tolerate the taint ${evicting.key}`;
}

/** An operator that is newer than we are counts as met, since a node is left only on proof. */
function isMet({ key, operator, values }: z.output<typeof requirement>, has: Map<string, string>): boolean {
  const value = has.get(key);
  const isListed = value !== undefined && (values ?? []).includes(value);
  const verdicts = new Map([
    ["In", isListed],
    ["NotIn", !isListed],
    ["Exists", value !== undefined],
    ["DoesNotExist", value === undefined],
    ["Gt", Number(value) > Number(values?.[0])],
    ["Lt", Number(value) < Number(values?.[0])],
  ]);
  return verdicts.get(operator) ?? true;
}

/** Whether the pods that it makes from now on would change no rule. */
export const stopsEnforcing = ({ spec }: DaemonSet): boolean =>
  spec.template.spec.containers.some(({ command, args }) =>
    /\bledger (uninstall\b|watch .*--mode[= ]report\b)/.test([...(command ?? []), ...(args ?? [])].join(" ")),
  );
