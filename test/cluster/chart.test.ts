import { execFileSync } from "node:child_process";
import { globSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { load, loadAll } from "js-yaml";
import { expect, test } from "vitest";
import { renderManifests } from "../../build/manifests.ts";
import manifest from "../../package.json";
import { PLATFORMS } from "../../src/config/platforms.ts";
import { whyUnwanted } from "../../src/kube/daemonset.ts";
import { CHART, ROOT, TOOLS } from "../support/paths.ts";

const HELM = join(TOOLS, "conda/bin/helm");

function objectsOf(values, ...more) {
  const text = execFileSync(HELM, ["template", "ledger", CHART, "--set", values, ...more], {
    encoding: "utf8",
    stdio: "pipe",
  });
  return loadAll(text);
}
/** By kind, the first of each. */
const render = (...args) =>
  Object.fromEntries(
    objectsOf(...args)
      .reverse()
      .map((object) => [object.kind, object]),
  );
const podOf = (...args) => render(...args).DaemonSet.spec.template;

test("the plain manifests are what the chart renders, for this version", () => {
  const rendered = renderManifests(HELM);
  for (const [name, text] of Object.entries(rendered))
    expect(readFileSync(join(ROOT, "deploy", name), "utf8")).toBe(text);
  expect(rendered["daemonset.yaml"]).toContain(`localhost/ledger:${manifest.version}`);
  expect(execFileSync(HELM, ["lint", "--strict", CHART], { encoding: "utf8" })).toContain("0 chart(s) failed");
});

test.for([
  "mode=Enforce",
  "mdoe=enforce",
  "platform=k8s",
  "repair=no",
  "binDir=bin",
  "maxUnavailable=0",
  "interval=soon",
  "listenAddress=eth0",
  "extraArgs={--mode=enforce}",
  "sweepOnly=true,dropIn=true",
  "listenAddress=127.0.0.1,podMonitor.enabled=true",
])("%s is refused", (value) => expect(() => render(value)).toThrow(value.split("=")[0]));

test.for([
  ["standard", "standard paths"],
  ["k3s", "k3s"],
  ["k3s-without-flannel", "k3s without flannel"],
  ["k0s", "k0s"],
  ["kind", "kind"],
  ["gke", "GKE"],
  ["microk8s", "MicroK8s"],
  ["openshift", "OpenShift"],
  ...["talos", "bottlerocket", "flatcar"].map((platform) => [platform, "standard paths"]),
])("on %s the pod can write where ledger looks", ([platform, name]) => {
  const { confDir, binDirs } = PLATFORMS.find((each) => each.name === name);
  const { containers, volumes } = podOf(`platform=${platform}`).spec;
  const writable = containers[0].volumeMounts.filter(({ readOnly }) => !readOnly);
  const paths = writable.map((mount) => volumes.find((volume) => volume.name === mount.name).hostPath.path);
  expect(writable.map(({ mountPath }) => mountPath)).toEqual([...new Set(paths)].map((path) => `/host${path}`));
  expect([confDir, binDirs[0]].filter((dir) => !paths.some((path) => `${dir}/`.startsWith(`${path}/`)))).toEqual([]);
});

test("OpenShift's pods may use its constraint and want no entry, and Talos's have no SELinux type", () => {
  const containerOn = (platform) => podOf(`platform=${platform}`).spec.containers[0];
  const usersOfScc = (platform) =>
    objectsOf(`platform=${platform},nodeCondition=true`).flatMap(({ rules, metadata }) =>
      rules?.some(({ verbs }) => verbs.includes("use")) ? metadata.name : [],
    );
  expect([usersOfScc("openshift"), usersOfScc("standard")]).toEqual([["ledger", "ledger-post-delete"], []]);
  expect([containerOn("openshift").args[0], containerOn("talos").args[0]]).toEqual([
    "--sweep-only",
    "--keep-installed",
  ]);
  expect(["talos", "bottlerocket"].map((each) => containerOn(each).securityContext.seLinuxOptions)).toEqual([
    {},
    { type: "spc_t" },
  ]);
});

test("on Talos the kubelet checks only the directories that it can see", () => {
  const checkedOn = (platform) =>
    podOf(`platform=${platform}`).spec.volumes.flatMap(({ hostPath }) => (hostPath.type ? hostPath.path : []));
  expect([checkedOn("talos"), checkedOn("standard").length]).toEqual([["/", "/etc/cni/net.d"], 4]);
});

test.for([
  [[], { zone: "b" }, true],
  [[{ matchExpressions: [{ key: "zone", operator: "In", values: ["a"] }] }, {}], { zone: "a" }, true],
  [[{ matchExpressions: [{ key: "zone", operator: "In", values: ["a"] }] }, {}], { zone: "b" }, false],
  [[{ matchFields: [{ key: "metadata.name", operator: "In", values: ["n1"] }] }], {}, true],
])(
  "with the terms %j, a real node with %j is wanted: %s, and Fargate and virtual nodes never",
  ([nodeSelectorTerms, labels, isWanted]) => {
    const affinity = { nodeAffinity: { requiredDuringSchedulingIgnoredDuringExecution: { nodeSelectorTerms } } };
    const { DaemonSet } = render("", "--set-json", JSON.stringify({ affinity }));
    const wants = (more) =>
      !whyUnwanted(DaemonSet, {
        metadata: { name: "n1", labels: { "kubernetes.io/os": "linux", ...labels, ...more } },
        spec: {},
      });
    expect([{}, { "eks.amazonaws.com/compute-type": "fargate" }, { type: "virtual-kubelet" }].map(wants)).toEqual([
      isWanted,
      false,
      false,
    ]);
  },
);

test("values reach the pod", () => {
  const { spec, metadata } = podOf(
    "repair=false,binDir=/usr/lib/cni,nodeSelector.ledger=canary,nodeSelector.dropped=null,apiServer.host=api.example",
    "--kube-version=1.29.0",
  );
  const [{ args, env, volumeMounts, securityContext }] = spec.containers;
  expect([args.includes("--repair"), args.includes("--bin-dir=/usr/lib/cni"), spec.nodeSelector]).toEqual([
    false,
    true,
    { "kubernetes.io/os": "linux", ledger: "canary" },
  ]);
  expect(volumeMounts).toContainEqual({ name: "bin", mountPath: "/host/usr/lib/cni" });
  expect(env).toContainEqual({ name: "KUBERNETES_SERVICE_HOST", value: "api.example" });
  expect([securityContext.appArmorProfile, Object.values(metadata.annotations)]).toEqual([undefined, ["unconfined"]]);
});

test("the values that charts have reach the pod too, and cannot take it out of its selector", () => {
  const digest = `sha256:${"ab".repeat(32)}`;
  const values = {
    image: { digest },
    affinity: { nodeAffinity: { preferredDuringSchedulingIgnoredDuringExecution: [] } },
    podLabels: { team: "net", "app.kubernetes.io/name": "mine" },
    podAnnotations: { note: "a: b" },
    extraArgs: ["--grace-seconds=300"],
    listenAddress: "::1",
    collectAll: true,
    sweepOnly: true,
  };
  const { spec, metadata } = podOf("", "--set-json", JSON.stringify(values));
  expect({ ...metadata, ...spec }).toMatchObject({
    labels: { team: "net", "app.kubernetes.io/name": "ledger" },
    annotations: values.podAnnotations,
    affinity: { nodeAffinity: expect.objectContaining(values.affinity.nodeAffinity) },
    containers: [
      {
        image: `localhost/ledger:${manifest.version}@${digest}`,
        args: expect.arrayContaining(["--sweep-only", "--all", "--grace-seconds=300", "--listen=[::1]:9659"]),
        readinessProbe: { httpGet: { host: "::1" } },
        livenessProbe: { httpGet: { host: "::1" } },
      },
    ],
  });
  expect(spec.containers[0].args).not.toContain("--keep-installed");
});

test("the released chart's values render, as --reuse-values gives them", () => {
  const added =
    "collectAll sweepOnly affinity podCondition listenAddress extraArgs podLabels podAnnotations image.digest";
  expect(objectsOf(added.replaceAll(/(\S+) ?/g, "$1=null,"))).toEqual(objectsOf(""));
});

test("every object has the standard labels", () => {
  const objects = objectsOf("nodeCondition=true,podMonitor.enabled=true,prometheusRule.enabled=true");
  const standard = ["name", "instance", "version", "managed-by"].map((label) => `app.kubernetes.io/${label}`);
  expect(objects.length).toBe(17);
  for (const { metadata } of objects)
    expect(Object.keys(metadata.labels).sort()).toEqual([...standard, "helm.sh/chart"].sort());
});

test.for([
  ["events=false,podCondition=false", "1.34.0"],
  ["events=false", "1.29.0"],
])("with %s on Kubernetes %s a pod may only read", ([values, version]) => {
  const objects = objectsOf(values, `--kube-version=${version}`);
  expect(objects.flatMap(({ rules }) => rules ?? []).map(({ verbs, resources }) => `${verbs} ${resources}`)).toEqual([
    "get,list,watch nodes",
    "list,watch daemonsets",
    "list,watch configmaps",
    "get namespaces",
  ]);
  expect(objects.filter(({ kind }) => /Admission|Job/.test(kind))).toEqual([]);
});

test("the Prometheus operator gets the alerts, and each pod's address in its family's form", () => {
  const { PodMonitor, PrometheusRule } = render(
    "podMonitor.enabled=true,prometheusRule.enabled=true,podMonitor.labels.release=main,port=9000",
  );
  expect(PrometheusRule.spec).toEqual(load(readFileSync(join(ROOT, "deploy/alerts.yaml"), "utf8")));
  expect([PodMonitor.metadata.labels.release, PodMonitor.spec.selector.matchLabels]).toEqual([
    "main",
    render("").DaemonSet.spec.selector.matchLabels,
  ]);
  const targetsOf = (address) =>
    PodMonitor.spec.podMetricsEndpoints[0].relabelings
      .filter(({ targetLabel, regex }) => targetLabel === "__address__" && new RegExp(`^${regex}$`).test(address))
      .map(({ replacement }) => replacement.replace("$1", address));
  expect(["10.0.0.1", "fd00::1"].map(targetsOf)).toEqual([["10.0.0.1:9000"], ["[fd00::1]:9000"]]);
});

test("no printed `helm upgrade` forgets the release's values, and none is followed unasked by a step that undoes or enforces", () => {
  const pages = globSync(["README.md", "docs/**/*.md"], { cwd: ROOT });
  const blocks = pages.flatMap((page) => readFileSync(join(ROOT, page), "utf8").match(/(?<=```sh\n)[^`]+/g) ?? []);
  const notes = readFileSync(join(CHART, "templates/NOTES.txt"), "utf8");
  const upgrades = [...blocks, notes].join("\n").match(/^ *helm upgrade .*/gm);
  expect([upgrades.length > 2, upgrades.filter((line) => !/ (-f|--reuse-values) /.test(line))]).toEqual([true, []]);
  expect(
    blocks.filter((block) => /[^&]\n.*(helm (uninstall|rollback)|mode.enforce|kubectl.* delete )/.test(block)),
  ).toEqual([]);
});
