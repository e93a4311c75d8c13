import { expect, test } from "vitest";
import { purposeOf, whyUnwanted } from "../../../src/kube/daemonset.ts";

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
  [{ ...GPU, effect: "NoSchedule" }, [], false],
  [{ ...GPU, effect: "NoSchedule" }, [{ key: "gpu", operator: "Exists" }], true],
  [{ ...GPU, effect: "PreferNoSchedule" }, [], true],
  [{ key: "node.kubernetes.io/unschedulable", effect: "NoSchedule" }, [], true],
])("a node with the taint %j gets a new pod that tolerates %j: %s", ([taint, tolerations, isWanted]) =>
  expect(!whyUnwanted(setOf({ tolerations }), nodeWith(taint), { byNewPod: true })).toBe(isWanted),
);

test.for([
  ["ledger watch --keep-installed --mode=enforce", "enforce"],
  ["ledger watch --keep-installed", "enforce"],
  ["ledger watch --keep-installed --mode=report", "report"],
  ["ledger watch --mode report", "report"],
  ["ledger uninstall --stay", "uninstall"],
  ["sidecar --mode=report", "enforce"],
])("`%s` is there to %s", ([line, purpose]) => {
  const [program, ...args] = line.split(" ");
  expect(purposeOf(setOf({ containers: [{ command: [program], args }] }))).toBe(purpose);
});
