import { expect, test } from "vitest";
import { CONTAINERD_SOCKET, startContainerd } from "../support/containerd.ts";
import { useNode } from "../support/fixture.ts";
import { DATA_DIR } from "../support/node.ts";
import { conflistWith, newId } from "../support/pods.ts";
import { eventually } from "../support/processes.ts";
import { later } from "../support/vantages.ts";

async function useContainerd(options) {
  const node = await useNode({ containers: true, ...options });
  return { node, containerd: await startContainerd(node) };
}

const strayDel = (node) => node.cni("DEL", { id: newId(), name: "stray", netns: "", ports: [] }, { only: ["ledger"] });
const warningsOf = (node) => node.journal().flatMap(({ event, reason }) => (event === "warning" ? reason : []));

test("a NOTREADY sandbox whose namespace is still mounted gives way to its successor", async () => {
  const { node, containerd } = await useContainerd();
  const old = await containerd.runPod("old", [80]);
  await containerd.crash(old);
  expect([await node.hasRules(old), node.list("/run/netns").length, await node.isSilent(80)]).toEqual([true, 2, true]);

  const successor = await containerd.runPod("new", [80]);
  expect([await node.answer(80), await node.hasRules(old)]).toEqual(["new", false]);
  expect(node.journal().find(({ event }) => event === "remove").reason).toBe("containerd lists it as NOTREADY");

  // Its address is still on its interface, so its lease must stay until the real DEL.
  expect((await node.json("gc", "--all")).removed).toEqual([]);
  for (const pod of [old, successor]) await containerd.removePod(pod);
  expect([await node.rules(), warningsOf(node)]).toEqual([expect.not.stringContaining("CNI-DN-"), []]);
});

test("the socket file of a runtime that is gone leaves no owner unsure, while another runs the pods", async () => {
  const { node, containerd } = await useContainerd();
  await containerd.runPod("web", [80]);
  const old = await node.deadPod("old", { ports: [81], recorded: false });
  node.write("/run/dockershim.sock", "");
  await node.must([node.binary, "gc", "--all", "--grace-seconds", "0"]);
  expect([await node.hasRules(old), await node.findings()]).toEqual([false, []]);
});

test("nothing goes while containerd is frozen, stopped or starting", async () => {
  const { node, containerd } = await useContainerd();
  await containerd.runPod("web", [80]);
  const crashed = await containerd.runPod("crashed", [81], { bare: true });
  await containerd.crash(crashed);
  const before = await node.rules();

  containerd.signal("SIGSTOP");
  expect(await strayDel(node)).toContain(
    `containerd at ${CONTAINERD_SOCKET} could not be asked: timed out after 1000 ms`,
  );
  expect(await strayDel(node)).toContain("it was not asked again");
  expect(await node.ledger("gc")).toMatchObject({
    status: 1,
    stderr: expect.stringMatching(/containerd at .* timed out/),
  });
  expect(await node.findings()).toEqual(["runtime-unreachable", "unsure"]);
  containerd.signal("SIGCONT");

  await containerd.stop("SIGKILL");
  expect((await node.ledger("gc")).stderr).toMatch(/containerd at .*(ECONNREFUSED|ENOENT)/);
  expect([await node.rules(), await node.answer(80)]).toEqual([before, "web"]);

  containerd.launch();
  await eventually("gc has heard containerd again", async () => {
    await node.ledger("gc");
    return !(await node.hasRules(crashed));
  });
  expect([await node.answer(80), await node.findings()]).toEqual(["web", ["leaked-namespace"]]);
});

test("others' containers, and a NOTREADY sandbox that still serves, are kept", async () => {
  const { node, containerd } = await useContainerd();
  await containerd.crash(await containerd.runPod("serving", [80]), { sparesWorkload: true });
  const env = { CNI_ARGS: "IgnoreUnknown=1;K8S_POD_NAME=foreign" };
  const foreign = await node.sandbox("foreign", { ports: ["81:80"], env });
  await node.cni("ADD", foreign, { env });
  const before = await node.rules();

  await strayDel(node);
  await node.ledger("gc", "--all", "--grace-seconds", "0");
  expect(await node.rules()).toBe(before);
  await node.serve(foreign);
  expect([await node.answer(80), await node.answer(81)]).toEqual(["serving", "foreign"]);
});

test("containerd restarts while gc loops, and no probe fails", async () => {
  const { node, containerd } = await useContainerd();
  await containerd.runPod("web", [80]);
  const stopProbing = node.keepProbing({ 80: "web" });
  const loop = node.loop("gc", "--all");
  for (const signal of ["SIGTERM", "SIGKILL"]) {
    await containerd.stop(signal);
    await containerd.start();
  }
  expect((await loop.stop()).length).toBeGreaterThan(0);
  expect((await stopProbing()).failures).toEqual([]);
  expect([await node.answer(80), await node.findings()]).toEqual(["web", []]);
});

test("a sandbox that containerd has forgotten over a restart gives way to its successor", async () => {
  const { node, containerd } = await useContainerd();
  const old = await containerd.runPod("old", [80], { bare: true });
  await containerd.crash(old);
  await containerd.ctr("containers", "delete", old.id);
  await containerd.stop();
  await containerd.start();
  expect([await containerd.stateOf(old), await node.hasRules(old)]).toEqual([undefined, true]);

  await containerd.runPod("new", [80]);
  expect(await node.answer(80)).toBe("new");
  expect(node.journal().find(({ event }) => event === "remove").code).toBe("runtime-forgot");
});

test("a sandbox that containerd does not list yet is kept for ten minutes, or for graceSeconds if that is longer", async () => {
  const { node, containerd } = await useContainerd();
  node.write("/run/slow", "");
  node.shim(
    "runc",
    '[[ $* != *" create "* ]] || { touch /run/creating; while [ -e /run/slow ]; do sleep 0.1; done; }; exec $real "$@"',
  );
  const starting = containerd.runPod("web", [80]);
  await eventually("runc is holding it up", () => node.exists("/run/creating"));

  const verdictAfter = async (seconds, ...flags) =>
    JSON.parse(await node.must([...later(seconds), node.binary, "list", "--json", ...flags])).owners[0].verdict;
  expect([await verdictAfter(230), await verdictAfter(601), await verdictAfter(601, "--grace-seconds=900")]).toEqual([
    "unsure",
    "stale",
    "unsure",
  ]);
  await node.must([...later(230), node.binary, "gc", "--all", "--grace-seconds=0"]);
  node.remove("/run/slow");
  await starting;
  expect(await node.answer(80)).toBe("web");
});

test("the silence of a containerd that never had a sandbox counts for nothing, however long it lasts", async () => {
  const { node } = await useContainerd();
  const pod = await node.sandbox("another-runtimes", { ports: [80] });
  await node.cni("ADD", pod);
  await node.must([...later(7200), node.binary, "gc", "--all"]);
  await node.serve(pod);
  expect(await node.answer(80)).toBe("another-runtimes");
});

test("a gVisor pod that is older than the install is kept, and does not block the rescue of others", async () => {
  const { node, containerd } = await useContainerd({ installed: false });
  const guest = await containerd.runPod("guest", [81], { bare: true });
  await node.inPod({ netns: `/run/netns/${node.list("/run/netns").find((name) => name.startsWith("cni-"))}` }, [
    "ip",
    "address",
    "flush",
    "dev",
    "eth0",
  ]);
  const old = await containerd.runPod("old", [80], { bare: true });
  const saved = await node.must(["iptables-save", "-t", "nat"]);
  await containerd.removePod(old);
  await node.must(["iptables-restore"], { input: saved });
  await containerd.runPod("new", [80]);

  await node.must([node.binary, "gc"]);
  expect([await node.answer(80), await node.hasRules(guest)]).toEqual(["new", true]);
});

test("20 pods that start at once while gc loops are all reachable", async () => {
  const { node, containerd } = await useContainerd();
  const loop = node.loop("gc", "--all");
  const names = Array.from({ length: 20 }, (_, index) => `pod-${index}`);
  // portmap races with itself over its shared chains, so the first pod makes those.
  await containerd.runPod("first", [79], { bare: true });
  await Promise.all(names.map((name, index) => containerd.runPod(name, [`${8000 + index}:80`])));
  expect((await loop.stop()).map(({ status }) => status).filter(Boolean)).toEqual([]);

  expect(await Promise.all(names.map((_, index) => node.answer(8000 + index)))).toEqual(names);
  expect(node.journal().filter(({ event }) => event === "remove")).toEqual([]);
});

test("the first gc rescues a node in outage, and adopts its running pods", async () => {
  const { node, containerd } = await useContainerd({ installed: false });
  await containerd.crash(await containerd.runPod("old", [80]));
  const successor = await containerd.runPod("new", [80]);
  await containerd.runPod("plain", [], { bare: true });
  await containerd.runPod("on-host", [], { bare: true, hostNetwork: true });
  expect([await node.isSilent(80), node.exists(DATA_DIR)]).toEqual([true, false]);

  expect(await node.ledger("gc")).toMatchObject({
    status: 0,
    stdout: expect.stringMatching(/default\/old .* removed +containerd lists it as NOTREADY/),
  });
  expect([await node.answer(80), await node.findings()]).toEqual(["new", ["not-in-chain", "leaked-namespace"]]);
  const { stdout } = await node.ledger("list", "--runtime-endpoint", "none", "--cache-dir", "/run/nothing");
  expect(stdout).toMatch(/default\/new .* live +process \d+ runs in its namespace/);
  expect(stdout).toContain("default/plain");

  await node.must(["iptables", "-t", "nat", "-F"]);
  await node.must([node.binary, "repair"]);
  expect(await node.answer(80)).toBe("new");
  expect(JSON.parse(node.read(node.recordFileOf(successor)))).toMatchObject({ origin: "adoption", criSandbox: true });
});

test("a READY sandbox whose interface a wrong DEL took loses its rules", async () => {
  const { node, containerd } = await useContainerd({ installed: false });
  const old = await containerd.runPod("old", [80]);
  const netns = `/run/netns/${node.list("/run/netns").find((name) => name.startsWith("cni-"))}`;
  await node.cni("DEL", { id: newId(), netns, ports: [80] }, { conflist: conflistWith({ installed: false }) });
  await containerd.runPod("new", [80]);
  expect([await containerd.stateOf(old), await node.isSilent(80)]).toEqual(["READY", true]);
  await node.ledger("gc");
  expect(await node.answer(80)).toBe("new");
});
