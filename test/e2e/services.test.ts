// The check of kube-proxy's rules when the API, the tools or the rules are not as they should be.
// test/cluster has the same with a real kube-proxy.

import { describe, expect, test } from "vitest";
import { makeCertificate, startFakeApi } from "../support/fake-api.ts";
import { useNode } from "../support/fixture.ts";
import { damage } from "../support/kube-proxy.ts";
import { SYSTEM_PATH } from "../support/paths.ts";
import { stray } from "../support/pods.ts";
import { eventually } from "../support/processes.ts";
import { nodeOf, serviceOf, sliceOf } from "../support/service-shapes.ts";
import { addServices, hookServices, objectsFor } from "../support/services.ts";
import { suiteTools } from "../support/suites.ts";
import { afterRounds, eventsOf, fetchFrom, sampleOf } from "../support/watch.ts";

const NODE = nodeOf("test-node", ["10.42.0.0/20"]);

async function useServices(options, amount = 5) {
  const node = await useNode(options);
  const objects = objectsFor(amount, 2 * amount);
  const api = await startFakeApi(node, { node: NODE, ...objects });
  if (amount > 0) await addServices(node, amount, 2 * amount).then(() => hookServices(node));
  return { node, api, objects, doctor: (...args) => node.json("doctor", `--kubeconfig=${api.kubeconfig}`, ...args) };
}

const notChecked = (why) => ({
  findings: [],
  unchecked: [expect.stringMatching(why)],
  notChecked: expect.arrayContaining(["Services"]),
});

test("an API that answers in pages is read whole, and one that fails is never an empty cluster", async () => {
  const { node, api, doctor } = await useServices();
  api.set({ pageSize: 2 });
  expect(await doctor()).toMatchObject({
    findings: [],
    notes: [],
    unchecked: [],
    servicesChecked: 5,
    checked: expect.arrayContaining(["Services"]),
  });
  expect(await doctor("--node-name=other")).toMatchObject(notChecked("no Node other; give this node's name"));
  for (const [fault, faultAt, why] of [
    [403, "endpointslices", "endpointslices was refused with 403: the test says no"],
    [500, "continue=4", "refused with 500"],
    [410, "continue=2", "refused with 410"],
    [429, "/services", "refused with 429"],
    ["cut", "/services", "services failed"],
    ["endless", "/services", "larger than 64 MiB"],
    ["pages", "/services", "over 200 pages of services"],
    ["empty", "/services", "metadata must be of type object"],
    ["hang", "endpointslices", "took over 15 s"],
  ]) {
    api.set({ fault, faultAt });
    expect(await doctor(), String(fault)).toMatchObject(notChecked(why));
  }
  await api.stop();
  expect(await node.ledger("doctor", `--kubeconfig=${api.kubeconfig}`)).toMatchObject({
    status: 1,
    stdout: expect.stringMatching(/unchecked: Services: .*failed/),
  });
  expect(await node.ledger("repair", "--services", `--kubeconfig=${api.kubeconfig}`)).toMatchObject({
    status: 1,
    stderr: expect.stringContaining("cannot check"),
  });
});

test.for(["bun", "pkg"])(
  "the %s binary uses a pod's own credentials, and says when it has none or may not list",
  async (binary) => {
    const { node, api, doctor } = await useServices({ binary });
    const inPod = () => node.run([node.binary, "doctor"], { env: api.podEnv });
    const skipped = { status: 0, stdout: expect.stringMatching(/Not checked: Services.*give --kubeconfig/s) };
    expect([await inPod(), await doctor()]).toMatchObject([
      { status: 0, stdout: expect.stringContaining("Compared 5 Services") },
      { servicesChecked: 5 },
    ]);
    api.set({ fault: 403 });
    expect([await inPod(), await node.ledger("doctor")]).toMatchObject([skipped, skipped]);

    const asked = api.requests().length;
    await node.cni("DEL", stray(), { only: ["ledger"], env: api.podEnv });
    expect(api.requests()).toHaveLength(asked);
  },
);

test("a kubeconfig that cannot be used says why and is not quoted, and a server that its CA does not vouch for gets no token", async () => {
  const { node, api } = await useServices();
  const good = node.read(api.kubeconfig);
  const secret = "hunter2";
  await makeCertificate(node, "/run/other.key", "/run/other.crt", ["127.0.0.1"]);
  for (const [text, why] of [
    ["", "it is empty"],
    ["{ not: yaml", "cannot use the kubeconfig"],
    [`users:\n- user:\n    token: ${secret}\n   oops: 1\n`, "not valid YAML at line 4"],
    [`token: *${secret}`, "not valid YAML at line 1"],
    [good.replace("https://", `http://me:${secret}@`), "must begin with https://"],
    [good.replace("tokenFile: token", `client-key: ${secret}`), "ENOENT"],
    [good.replace("tokenFile: token", `token: "${secret}\\nmore"`), "not one line"],
    [`${good}#${secret.repeat(700_000)}`, "larger than 4 MiB"],
    [good.replace("tokenFile: token", `exec: { command: echo, args: [${secret}] }`), "printed no ExecCredential"],
    [good.replace("tokenFile: token", `exec: { command: "false", args: [${secret}] }`), "exec plugin failed"],
    [good.replace("ca.crt", "/run/other.crt"), "certificate"],
    [good.replace("current-context: test", ""), "it has no current-context"],
    [good.replace("user: test", "user: nobody"), "the user of its current context is not in it"],
    [good.replace("https:", "http:"), "must begin with https://"],
    [good.replace("tokenFile: token", "tokenFile: gone"), "ENOENT"],
    [good.replace("tokenFile: token", "exec: { command: /bin/sleep, args: [soon] }"), "invalid time interval"],
    [good.replace(", certificate-authority: ca.crt", ""), "certificate"],
  ]) {
    node.write(api.kubeconfig, text);
    const report = await node.json("doctor", `--kubeconfig=${api.kubeconfig}`);
    expect(report).toMatchObject(notChecked(why));
    expect(JSON.stringify(report)).not.toContain(secret);
  }
  expect(api.requests()).toEqual([]);
});

test.for(["bun", "pkg"])("the %s binary runs an exec plugin once, and tells it about the cluster", async (binary) => {
  const { node, api, doctor } = await useServices({ binary });
  const script = `#!/bin/sh\necho "$KUBERNETES_EXEC_INFO" >>/run/asked; echo "{\\"status\\":{\\"token\\":\\"$TOKEN\\"}}"`;
  node.write(api.kubeconfig.replace("kubeconfig", "login"), script, 0o755);
  const exec =
    "{ apiVersion: client.authentication.k8s.io/v1, command: ./login, provideClusterInfo: true, env: [{ name: TOKEN, value: first }] }";
  // As an editor on Windows saves it.
  node.write(
    api.kubeconfig,
    `\uFEFF${node.read(api.kubeconfig).replace("tokenFile: token", `exec: ${exec}`).replaceAll("\n", "\r\n")}`,
  );
  expect(await doctor()).toMatchObject({ unchecked: [], servicesChecked: 5 });
  expect(JSON.parse(node.read("/run/asked"))).toMatchObject({
    apiVersion: "client.authentication.k8s.io/v1",
    kind: "ExecCredential",
    spec: { interactive: false, cluster: { server: "https://127.0.0.1:6443" } },
  });
});

describe("a mismatch is no finding", () => {
  test("if the rules have caught up by the second reading", async () => {
    const { node, api, doctor } = await useServices();
    const saved = await node.must(["iptables-save", "-t", "nat"]);
    await damage(node, "iptables", /^-A KUBE-SEP-3 .*DNAT/);
    node.shim("iptables-save", '$real "$@"; echo >>/run/listings');
    const diagnosis = doctor();
    await eventually(
      "it has listed the rules for the pods and for the Services",
      () => node.read("/run/listings").length === 2,
    );
    await node.must(["iptables-restore"], { input: saved });
    expect(await diagnosis).toMatchObject({ findings: [], notes: [], servicesChecked: 5 });
    expect(api.requests().filter(({ url }) => url.includes("service-name%3Dservice-1"))).toHaveLength(1);
  });

  test("while its objects change, which is said", async () => {
    const { node, api, objects, doctor } = await useServices();
    await damage(node, "iptables", /^-A KUBE-SEP-3 .*DNAT/);
    let version = 1;
    const changes = setInterval(() => {
      objects.endpointslices[1].metadata.resourceVersion = `${version++}`;
      api.set(objects);
    }, 500);
    expect(await doctor().finally(() => clearInterval(changes))).toMatchObject({
      findings: [],
      servicesChecked: 4,
      notes: [{ code: "changing", message: expect.stringContaining("default/service-1") }],
    });
    expect((await doctor()).findings).toMatchObject([
      { code: "service-drift", service: "default/service-1", fix: "ledger repair --services" },
    ]);
  });
});

test("what is not kube-proxy's iptables or nftables, or not understood, is never passed", async () => {
  const bare = await useServices({}, 0);
  const isNoted = (code, text) => ({ findings: [], notes: [{ code, message: expect.stringContaining(text) }] });
  expect(await bare.doctor()).toMatchObject({
    ...isNoted("other-proxy", "such as Cilium"),
    notChecked: expect.arrayContaining(["Services"]),
  });

  const { node, api, doctor } = await useServices();
  await node.must(["iptables", "-t", "nat", "-I", "KUBE-SVC-2", "-m", "mark", "--mark", "7", "-j", "RETURN"]);
  expect(await doctor()).toMatchObject({
    ...isNoted("unknown-rule", "default/service-2 could not"),
    servicesChecked: 4,
  });

  const old = await node.run([node.binary, "doctor", "--json", `--kubeconfig=${api.kubeconfig}`], {
    env: { PATH: `${suiteTools("bullseye")}:${SYSTEM_PATH}` },
  });
  expect(JSON.parse(old.stdout)).toMatchObject(notChecked("shows no port"));

  await node.must(["ip", "link", "add", "kube-ipvs0", "type", "bridge"]);
  expect(await doctor()).toMatchObject({ ...isNoted("other-proxy", "ipvs mode"), servicesChecked: 0 });
});

test("the nftables layout without endpoint chains is followed too", async () => {
  const { node, api, doctor } = await useServices({}, 0);
  const chainOf = (name) => `service-AAAAAAAA-default/${name}/tcp/http`;
  await node.must(["nft", "-f", "-"], {
    input: `table ip kube-proxy {
      chain ${chainOf("many")} { meta l4proto tcp dnat ip addr . port to numgen random mod 2 map { 0 : 10.42.0.2 . 8080, 1 : 10.42.0.3 . 8080 }; }
      chain ${chainOf("one")} { meta l4proto tcp dnat to 10.42.0.4:8080; }
      map service-nodeports { type inet_proto . inet_service : verdict; }
      map service-ips {
        type ipv4_addr . inet_proto . inet_service : verdict
        elements = { 10.96.0.1 . tcp . 80 : goto ${chainOf("many")}, 10.96.0.2 . tcp . 80 : goto ${chainOf("one")} }
      }
      chain services {
        ip saddr != 10.9.0.0/24 mark set mark or 0x4000
        ip daddr . meta l4proto . th dport vmap @service-ips
        fib daddr type local meta l4proto . th dport vmap @service-nodeports
      }
      chain nat-prerouting { type nat hook prerouting priority -100; jump services; }
      chain nat-output { type nat hook output priority -100; jump services; }
    }\n`,
  });
  api.set({
    services: [serviceOf("many", { clusterIP: "10.96.0.1" }), serviceOf("one", { clusterIP: "10.96.0.2" })],
    endpointslices: [sliceOf("many", ["10.42.0.2", "10.42.0.5"]), sliceOf("one", ["10.42.0.4"])],
  });
  expect(await doctor()).toMatchObject({
    notes: [],
    findings: [
      {
        service: "default/many",
        message: expect.stringContaining("(missing: 10.42.0.5:8080; left over: 10.42.0.3:8080)"),
      },
      { code: "proxy-cidr-drift", message: expect.stringContaining("10.9.0.0/24") },
    ],
  });
});

test.for(["nft", "legacy"])(
  "in %s mode, repair --services deletes kube-proxy's canary and nothing else",
  async (iptables) => {
    const { node, api } = await useServices({ iptables });
    const repair = (...args) => node.ledger("repair", "--services", ...args);
    const everything = async () => (await node.must(["iptables-save"])).replace(/^#.*\n| \[\d+:\d+\]/gm, "");
    expect(await repair()).toMatchObject({ status: 1, stderr: expect.stringContaining("or does not run") });
    for (const [table, chain] of [
      ["mangle", "KUBE-PROXY-CANARY"],
      ["mangle", "KUBE-KUBELET-CANARY"],
      ["nat", "KUBE-PROXY-CANARY"],
    ])
      await node.must(["iptables", "-t", table, "-N", chain]);
    expect((await repair(`--kubeconfig=${api.kubeconfig}`)).stdout).toContain("Found no Service");
    const before = await everything();
    expect([(await repair("--dry-run")).stdout, await everything()]).toEqual([
      expect.stringContaining("Would delete"),
      before,
    ]);

    expect((await repair()).status).toBe(0);
    expect(await everything()).toBe(before.replace(/(\*mangle.*?):KUBE-PROXY-CANARY -\n/s, "$1"));
    expect(node.journal().at(-1)).toMatchObject({ event: "repair", code: "resync" });
    await node.must(["iptables", "-t", "mangle", "-N", "KUBE-PROXY-CANARY"]);
    expect([(await repair()).stderr, await everything()]).toEqual([expect.stringMatching(/wait \d+ s/), before]);
  },
);

test("watch asks the API nothing for a check, nor again for a drift that lasts, and sweeps while the API hangs", async () => {
  const { node, api } = await useServices();
  api.set({ fault: "hang" });
  await damage(node, "iptables", /^-A KUBE-SEP-3 .*DNAT/);
  node.shim("iptables-save", 'echo >>/run/listings; exec $real "$@"');
  const watch = node.start([node.binary, "watch", "--check-services", "--interval=200ms", "--listen=127.0.0.1:9659"], {
    env: api.podEnv,
  });
  await afterRounds(node, 3);
  const metrics = await fetchFrom(node, "/metrics");
  expect([sampleOf(metrics, "ledger_services_checked"), metrics.includes("service-drift")]).toEqual([0, false]);

  api.set({ fault: undefined });
  await eventually("it has found the drift", () => eventsOf(watch).some(({ code }) => code === "service-drift"), 90);
  const asked = api.requests().length;
  const listed = node.read("/run/listings").length;
  await eventually("it has checked again", () => node.read("/run/listings").length > listed, 90);
  await afterRounds(node, 10);
  expect(api.requests().slice(asked)).toEqual([]);
});
