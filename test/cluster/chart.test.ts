import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { parse, parseAllDocuments } from "yaml";
import { renderManifests } from "../../build/manifests.ts";
import manifest from "../../package.json";
import { PLATFORMS } from "../../src/config/platforms.ts";
import { CHART, ROOT, TOOLS } from "../support/paths.ts";

const HELM = join(TOOLS, "conda/bin/helm");

/** By kind. */
function render(values, ...more) {
  const text = execFileSync(HELM, ["template", "ledger", CHART, "--set", values, ...more], {
    encoding: "utf8",
    stdio: "pipe",
  });
  return Object.fromEntries(parseAllDocuments(text).map((document) => [document.get("kind"), document.toJS()]));
}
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
])("%s is refused", (value) => expect(() => render(value)).toThrow(value.split("=")[0]));

test.for([
  ["standard", "standard paths"],
  ["k3s", "k3s"],
  ["k3s-without-flannel", "k3s without flannel"],
  ["k0s", "k0s"],
  ["kind", "kind"],
  ["gke", "GKE"],
  ["microk8s", "MicroK8s"],
])("on %s the pod can write where ledger looks", ([platform, name]) => {
  const { confDir, binDirs } = PLATFORMS.find((each) => each.name === name);
  const { containers, volumes } = podOf(`platform=${platform}`).spec;
  const writable = containers[0].volumeMounts.filter(({ readOnly }) => !readOnly);
  const paths = writable.map((mount) => volumes.find((volume) => volume.name === mount.name).hostPath.path);
  expect(writable.map(({ mountPath }) => mountPath)).toEqual([...new Set(paths)].map((path) => `/host${path}`));
  expect([confDir, binDirs[0]].filter((dir) => !paths.some((path) => `${dir}/`.startsWith(`${path}/`)))).toEqual([]);
});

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

test("a pod gets no right that its values do not need", () => {
  const bare = render("events=false");
  expect([Object.keys(bare).sort(), bare.DaemonSet.spec.template.spec.automountServiceAccountToken]).toEqual([
    ["DaemonSet", "ServiceAccount"],
    false,
  ]);
  expect(render("nodeCondition=true").ClusterRole.rules).toEqual([
    { apiGroups: [""], resources: ["nodes/status"], verbs: ["patch"] },
  ]);
});

test("the Prometheus operator gets the alerts, and each pod's address in its family's form", () => {
  const { PodMonitor, PrometheusRule } = render(
    "podMonitor.enabled=true,prometheusRule.enabled=true,podMonitor.labels.release=main,port=9000",
  );
  expect(PrometheusRule.spec).toEqual(parse(readFileSync(join(ROOT, "deploy/alerts.yaml"), "utf8")));
  expect([PodMonitor.metadata.labels.release, PodMonitor.spec.selector.matchLabels]).toEqual([
    "main",
    podOf("").metadata.labels,
  ]);
  const targetsOf = (address) =>
    PodMonitor.spec.podMetricsEndpoints[0].relabelings
      .filter(({ targetLabel, regex }) => targetLabel === "__address__" && new RegExp(`^${regex}$`).test(address))
      .map(({ replacement }) => replacement.replace("$1", address));
  expect(["10.0.0.1", "fd00::1"].map(targetsOf)).toEqual([["10.0.0.1:9000"], ["[fd00::1]:9000"]]);
});
