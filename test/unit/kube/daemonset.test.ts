import { expect, test } from "vitest";
import { stopsEnforcing, whyUnwanted } from "../../../src/kube/daemonset.ts";

const setOf = (spec) => ({ spec: { template: { spec } } });
const nodeWith = (...taints) => ({ metadata: { name: "n1", labels: { zone: "a", cores: "8" } }, spec: { taints } });
const requiring = (...nodeSelectorTerms) => ({
  affinity: { nodeAffinity: { requiredDuringSchedulingIgnoredDuringExecution: { nodeSelectorTerms } } },
});
const label = (key, operator, ...values) => ({ matchExpressions: [{ key, operator, values }] });

test.for([
  [{}, true],
  [{ nodeSelector: { zone: "a" } }, true],
  [{ nodeSelector: { zone: "a", ledger: "" } }, false],
  [{ affinity: { nodeAffinity: {} } }, true],
  [requiring(label("zone", "In", "b"), label("zone", "In", "a")), true],
  [requiring(label("rack", "In", "a")), false],
  [requiring(label("rack", "NotIn", "a")), true],
  [requiring(label("zone", "NotIn", "a")), false],
  [requiring(label("constructor", "Exists")), false],
  [requiring(label("zone", "DoesNotExist")), false],
  [requiring(label("cores", "Gt", "4")), true],
  [requiring(label("cores", "Lt", "4")), false],
  [requiring(label("rack", "Lt", "4")), false],
  [requiring(label("zone", "Resembles", "b")), true],
  [requiring({}), false],
  [
    requiring({ ...label("zone", "Exists"), matchFields: [{ key: "metadata.name", operator: "In", values: ["n2"] }] }),
    false,
  ],
])("%j wants the node: %s", ([spec, isWanted]) => expect(!whyUnwanted(setOf(spec), nodeWith())).toBe(isWanted));

const GPU = { key: "gpu", value: "yes", effect: "NoExecute" };

test.for([
  [GPU, [], false],
  [GPU, [{ operator: "Exists" }], true],
  [GPU, [{ key: "gpu", value: "yes" }], true],
  [GPU, [{ key: "gpu", value: "no" }], false],
  [GPU, [{ operator: "Exists", effect: "NoSchedule" }], false],
  [{ ...GPU, effect: "NoSchedule" }, [], true],
  [{ key: "node.kubernetes.io/out-of-service", effect: "NoExecute" }, [], true],
])("a node with the taint %j keeps a pod that tolerates %j: %s", ([taint, tolerations, isWanted]) =>
  expect(!whyUnwanted(setOf({ tolerations }), nodeWith(taint))).toBe(isWanted),
);

test.for([
  ["ledger watch --keep-installed --mode=enforce", false],
  ["ledger watch --keep-installed", false],
  ["ledger watch --keep-installed --mode=report", true],
  ["ledger watch --mode report", true],
  ["ledger uninstall --stay", true],
  ["sidecar --mode=report", false],
])("`%s` stops enforcing: %s", ([line, stops]) => {
  const [program, ...args] = line.split(" ");
  expect(stopsEnforcing(setOf({ containers: [{ command: [program], args }] }))).toBe(stops);
});
