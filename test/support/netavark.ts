// The ways in which netavark leaks, on a host that has only podman. Both suites run them, each with its own podman.

import { expect, test } from "vitest";
import { useNode } from "./fixture.ts";
import { BUSYBOX, webServer } from "./image.ts";
import { CONFLIST } from "./node.ts";
import { startPodman } from "./podman.ts";
import { eventually } from "./processes.ts";
import { NODE_ADDRESS } from "./traffic.ts";

const STATE_FILES = "/run/containers/networks/firewall/ports";

export async function usePodmanHost(options) {
  const node = await useNode({ containers: true, installed: false });
  node.remove(CONFLIST);
  const podman = await startPodman(node, options);
  async function run(name, ...flags) {
    const id = await podman(
      "run",
      "--detach",
      "--stop-timeout=0",
      `--name=${name}`,
      ...flags,
      BUSYBOX,
      ...webServer(name),
    );
    return { name, id };
  }
  /** Kills it with its conmon. Unless it `keepsMount`, its namespace goes too. */
  async function crash({ id }, { keepsMount } = {}) {
    const format = "{{.State.ConmonPid}} {{.State.Pid}} {{.NetworkSettings.SandboxKey}}";
    const [conmon, pid, netns] = (await podman("inspect", "--format", format, id)).split(" ");
    const veths = async () => (await node.must(["ip", "-oneline", "link", "show", "type", "veth"])).split("\n").length;
    const before = await veths();
    await node.must(["kill", "-KILL", conmon, pid]);
    await eventually("it has ended", async () => (await node.run(["readlink", `/proc/${pid}/ns/net`])).status);
    if (keepsMount) return;
    await node.must(["sh", "-ec", 'umount --lazy "$0"; rm "$0"', netns]);
    await eventually("its link is gone", async () => (await veths()) < before);
  }
  const isHealthy = async () =>
    expect(await node.json("doctor")).toMatchObject({ findings: [], notes: [], unchecked: [] });
  return { node, podman, run, crash, isHealthy };
}

export function testNetavark(options) {
  const keepsFiles = options.build !== "debian";

  test("a container that is removed without its namespace shadows its successor, until gc", async () => {
    const { node, podman, run, crash, isHealthy } = await usePodmanHost(options);
    await isHealthy();
    await podman(
      "network",
      "create",
      "--ipv6",
      "--disable-dns",
      "--subnet=10.89.7.0/24",
      "--subnet=fd00:7::/64",
      "dual",
    );
    const ports = ["--network=dual", "--publish=8080:80", "--publish=192.0.2.3:7000-7002:79-81"];
    await run("other", "--network=dual", "--publish=9090:80");
    const old = await run("old", ...ports);
    await crash(old);
    await node.run(["podman", "rm", "--force", "old"]);
    const fresh = await run("new", ...ports);
    const answers = (timeout) =>
      Promise.all([
        node.answer(8080, { timeout }),
        node.answer(8080, { host: NODE_ADDRESS.ipv6, timeout }),
        node.answer(7001, { host: NODE_ADDRESS.second, timeout }),
      ]);
    await node.untilAnswers(9090, "other");
    expect([await answers(300), new Set(await node.findings())]).toEqual([
      [null, null, null],
      new Set(["shadowed", "stale"]),
    ]);
    // Without a file a dead container has no name, and goes by each of its addresses.
    const handles = keepsFiles ? [old.id.slice(0, 12)] : ["10.89.7.3", "fd00:7::3"];
    expect(await node.verdictOf(fresh)).toBe("live");
    await node.must([node.binary, "watch", "--once", "--mode=report"]);
    expect([await node.isSilent(8080), node.events("would-remove").length]).toEqual([true, handles.length]);

    expect((await node.ledger("gc")).stdout).toContain("8080/tcp now reaches new");
    await node.untilAnswers(8080, "new");
    expect([await answers(), await node.answer(9090)]).toEqual([["new", "new", "new"], "other"]);
    await isHealthy();
    if (keepsFiles) {
      expect(node.list(STATE_FILES).map((name) => name.endsWith(old.id))).toEqual([false, false]);
      await node.must(["netavark", "--config=/run/containers/networks", "firewall-reload"]);
      expect(await answers()).toEqual(["new", "new", "new"]);
      await isHealthy();
    }

    for (const handle of handles) await node.must([node.binary, "undo", handle]);
    await node.must([node.binary, "gc"]);
    expect([await answers(), await node.findings()]).toEqual([["new", "new", "new"], handles.map(() => "held")]);
    for (const handle of handles) await node.must([node.binary, "gc", "--id", handle, "--force"]);
    await podman("rm", "--force", "new");
    expect([await node.answer(9090), (await node.json("list")).owners.length]).toEqual(["other", 1]);
  });

  test.for([
    ["its own network", "podman"],
    ["another network", "second"],
  ])("a crashed container whose namespace stays yields to a successor on %s", async ([, network]) => {
    const { node, podman, run, crash } = await usePodmanHost(options);
    await podman("network", "create", "--disable-dns", "second");
    await crash(await run("old", "--publish=8080:80"), { keepsMount: true });
    const fresh = await run("new", `--network=${network}`, "--publish=8080:80");
    expect([await node.isSilent(8080), await node.findings()]).toEqual([true, ["shadowed", "unsure"]]);
    // The command of the timer.
    await node.must([node.binary, "watch", "--once", "--keep-installed", "--repair"]);
    await node.untilAnswers(8080, "new");
    expect([node.events("remove"), node.events("reorder").length, await node.findings()]).toEqual([[], 1, ["unsure"]]);

    expect((await node.json("doctor")).findings[0].fix).toMatch(/podman.*, then "podman network reload --all"; or/);

    // In nftables that takes the successor's jump along, if the two have one chain.
    await node.run(["podman", "rm", "--force", "old"]);
    const { findings } = await node.json("doctor");
    const isCutOff = options.driver === "nftables" && network === "podman";
    expect(findings.map(({ fix }) => fix)).toEqual(isCutOff ? [`podman network reload ${fresh.id.slice(0, 12)}`] : []);
    for (const { fix } of findings) await node.must(fix.split(" "));
    expect([await node.answer(8080), await node.findings()]).toEqual(["new", []]);
  });

  test("a container that starts again after podman's state was lost has a dead and a live rule", async () => {
    const { node, podman, run, crash, isHealthy } = await usePodmanHost(options);
    const first = await run("first");
    const web = await run("web", "--publish=8080:80");
    await crash(web);
    await crash(first);
    await node.must(["rm", "-rf", "/run/libpod/alive", "/run/containers/networks", "/run/runc"]);
    await podman("start", "web");
    expect([await node.isSilent(8080), await node.findings()]).toEqual([true, ["shadowed", "stale"]]);
    await node.must([node.binary, "gc"]);
    await node.untilAnswers(8080, "web");
    await isHealthy();
  });

  test("a network's last container stops after the gc of a leak on another port", async () => {
    const { node, podman, run, crash } = await usePodmanHost(options);
    await run("last", "--publish=9090:80");
    await crash(await run("old", "--publish=8080:80"));
    await node.run(["podman", "rm", "--force", "old"]);
    await node.must([node.binary, "gc"]);
    expect(await node.run(["podman", "restart", "last"])).toMatchObject({ status: 0, stderr: "" });
    await node.untilAnswers(9090, "last");
    await podman("rm", "--force", "last");
  });

  test("a restart works after the gc of a leak, and with a sweep in the middle of its teardown", async () => {
    const { node, podman, run, crash, isHealthy } = await usePodmanHost(options);
    const old = await run("old", "--publish=8080:80");
    await crash(old);
    await node.run(["podman", "rm", "--force", "old"]);
    await run("new", "--publish=8080:80");
    await node.must([node.binary, "gc"]);
    expect(await node.rules()).not.toContain(old.id);
    await podman("restart", "new");

    // netavark has deleted the link, and has found the rule that it is about to delete.
    await node.must(["sh", "-c", "cp /bin/sleep /run/containerd; setsid /run/containerd infinity >/dev/null 2>&1 &"]);
    const sweep = `[[ $(</proc/$PPID/comm) != netavark ]] || PATH=\${PATH#*:} ${node.binary} watch --once >>/run/swept`;
    node.shim("iptables", `[[ $* != *" -D "*" DNAT "* ]] || ${sweep}; exec $real "$@"`);
    node.shim(
      "nft",
      `[[ $* == *"-f -"* ]] || exec $real "$@"; input=$(cat); [[ $input != *'"delete"'* ]] || ${sweep}; $real "$@" <<<"$input"`,
    );
    await podman("restart", "new");
    await node.untilAnswers(8080, "new");
    expect(node.read("/run/swept").trim().split("\n").map(JSON.parse)).toContainEqual(
      expect.objectContaining({ event: "sweep", removed: 0 }),
    );
    expect(node.read("/run/swept")).not.toContain('"finding"');
    await isHealthy();
  });

  test("a live container's lost jump is found, and the fix works", async () => {
    const { node, run, isHealthy } = await usePodmanHost(options);
    await run("web", "--publish=8080:80");
    const flush = options.driver === "nftables" ? "nft flush chain inet netavark" : "iptables -t nat -F";
    await node.must([...flush.split(" "), "NETAVARK-HOSTPORT-DNAT"]);
    const { findings } = await node.json("doctor");
    expect([await node.isSilent(8080), findings.map(({ code }) => code)]).toEqual([true, ["missing"]]);
    expect(await node.ledger("repair")).toMatchObject({
      status: 1,
      stdout: expect.not.stringContaining("nothing to repair"),
      stderr: expect.stringContaining(findings[0].fix),
    });
    await node.must(findings[0].fix.split(" "));
    await node.untilAnswers(8080, "web");
    await isHealthy();
  });
}
