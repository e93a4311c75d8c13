// What `gc --all` collects beyond a dead pod's rules and leases.

import { describe, expect, test } from "vitest";
import { startContainerd } from "../support/containerd.ts";
import { useNode } from "../support/fixture.ts";
import { newId } from "../support/pods.ts";
import { eventually } from "../support/processes.ts";

const LEASES = "/var/lib/cni/networks/cbr0";
const age = (node, path) => node.must(["find", path, "-type", "f", "-exec", "touch", "-d", "1 hour ago", "{}", "+"]);

test("empty lease files that fill the range are `range-full`, and go once they are old, unless the address is in use", async () => {
  const node = await useNode({ subnet: "10.42.0.0/29" });
  const web = await node.startPod("web", { idle: true });
  for (const last of [2, 3, 4, 5, 6]) node.write(`${LEASES}/10.42.0.${last}`, "");
  await expect(node.startPod("next", { idle: true })).rejects.toThrow("no IP addresses available");
  expect([await node.findings(), (await node.json("gc", "--all")).removed]).toEqual([["range-full"], []]);

  await age(node, LEASES);
  expect((await node.ledger("gc", "--all")).stdout).toContain("Removed 4 leftover files");
  expect([node.exists(node.leaseOf(web)), await node.findings()]).toEqual([true, []]);
  await node.must([node.binary, "undo", "10.42.0.6"]);
  await age(node, LEASES);
  await node.must([node.binary, "gc", "--all"]);
  expect(node.exists(`${LEASES}/10.42.0.6`)).toBe(true);
  expect((await node.startPod("next", { idle: true })).address).toBe("10.42.0.3");
});

test("an empty result file fails containerd's DEL and is `bad-cache`, until gc --all takes it", async () => {
  const node = await useNode({ containers: true });
  const containerd = await startContainerd(node);
  const pod = await containerd.runPod("web", [], { bare: true });
  node.write(`/var/lib/cni/results/cbr0-${pod.id}-eth0`, "");
  await age(node, "/var/lib/cni/results");
  expect((await node.json("doctor")).findings).toMatchObject([{ code: "bad-cache", id: pod.id }]);
  await expect(containerd.removePod(pod)).rejects.toThrow("cached");

  await node.must([node.binary, "gc", "--all"]);
  expect(await node.findings()).toEqual(["leaked-namespace"]);
  await containerd.removePod(pod);
  expect(await node.findings()).toEqual([]);
});

test("dead pods' result files are a note, go with gc --all, and come back by undo", async () => {
  const node = await useNode();
  const web = await node.startPod("web", { idle: true });
  const dead = await node.deadPod("dead");
  const others = Array.from({ length: 20 }, () => ({ ...dead, id: newId() }));
  for (const pod of [web, dead, ...others]) node.cache(pod);
  const path = `/var/lib/cni/results/cbr0-${dead.id}-eth0`;
  const text = node.read(`/var/lib/cni/results/cbr0-${dead.id}-eth0`);
  await node.must([node.binary, "gc", "--all"]);
  expect(node.list("/var/lib/cni/results")).toHaveLength(22);

  await age(node, "/var/lib/cni/results");
  expect(await node.json("doctor")).toMatchObject({ findings: [], notes: [{ code: "old-cache" }] });
  await node.must([node.binary, "gc", "--all"]);
  expect(node.list("/var/lib/cni/results")).toEqual([`cbr0-${web.id}-eth0`]);
  await node.must([node.binary, "undo", dead.id]);
  expect(node.read(path)).toBe(text);
});

test("the text of a result file is in the journal, and in nothing that a command prints", async () => {
  const node = await useNode();
  const dead = await node.deadPod("dead", { ports: [80] });
  await node.must([node.binary, "watch", "--once"]);
  node.cache(dead);
  await age(node, "/var/lib/cni/results");
  const { config } = JSON.parse(node.read(`/var/lib/cni/results/cbr0-${dead.id}-eth0`));

  const commands = [["gc", "--all", "--dry-run"], ["gc", "--all"], ["log"], ["explain", dead.id], ["undo", dead.id]];
  for (const args of commands) {
    const { stdout, stderr } = await node.ledger(...args, "--json", "--verbose");
    expect(stdout).toContain(`cbr0-${dead.id}-eth0`);
    expect(stdout + stderr).not.toContain(config);
  }
  expect((await node.ledger("watch", "--once")).stdout).not.toContain(config);
  expect(JSON.stringify(node.journal())).toContain(config);
});

describe.each(["nft", "legacy"])("the firewall plugin's rules in iptables-%s", (iptables) => {
  async function withFirewall() {
    const node = await useNode({ iptables, dualStack: true });
    node.setConflist({
      ...node.conflist,
      plugins: [...node.conflist.plugins, { type: "firewall", backend: "iptables" }],
    });
    const rules = () => node.must(["sh", "-c", "iptables -S CNI-FORWARD; ip6tables -S CNI-FORWARD"]);
    await node.startPod("web", { idle: true });
    return { node, rules, healthy: await rules(), dead: await node.deadPod("dead") };
  }

  test("go with a dead pod, and come back with it", async () => {
    const { node, rules, healthy, dead } = await withFirewall();
    const before = await rules();
    await node.must([node.binary, "gc", "--all"]);
    expect(await rules()).toBe(healthy);
    await node.must([node.binary, "undo", dead.id]);
    await node.must([node.binary, "gc", "--all"]);
    expect(await rules()).toBe(before);
  });

  test("are put back for a new pod that takes the address as they go", async () => {
    const { node, rules, dead } = await withFirewall();
    await node.must(["mkfifo", "/run/go"]);
    const pause =
      'input=$(cat); [[ $input != *"-D CNI-FORWARD"* ]] || { touch /run/paused; read -r _ </run/go; }; $real "$@" <<<"$input"';
    node.shim("iptables-restore", pause);
    const collecting = node.ledger("gc", "--all");
    await eventually("gc is about to remove them", () => node.exists("/run/paused"));
    await node.startPod("heir", { ip: dead.address, idle: true, recorded: false });
    await node.must(["tee", "/run/go"], { input: "\n" });
    await collecting;
    expect(await rules()).toContain(`-s ${dead.address}/32`);
  });
});
