import { describe, expect, test } from "vitest";
import { testNetavark, usePodmanHost } from "../support/netavark.ts";
import { eventually } from "../support/processes.ts";

describe.for(["iptables", "nftables"])("podman 5 with netavark's %s driver", (driver) => {
  const options = { build: "conda-forge", driver };
  testNetavark(options);

  test("a dead rule that leads to another container's address goes, unless that one has the port too", async () => {
    const { node, run, crash, isHealthy } = await usePodmanHost(options);
    await run("other");
    const old = await run("old", "--ip=10.88.0.9", "--publish=8080:80", "--publish=8081:80");
    await crash(old);
    await node.run(["podman", "rm", "--force", "old"]);
    await node.must(["rm", "/run/containers/networks/ipam.db"]);
    await run("heir", "--ip=10.88.0.9", "--publish=8081:80");
    await node.untilAnswers(8080, "heir");
    await node.must([node.binary, "gc"]);
    expect([await node.isSilent(8080), await node.answer(8081)]).toEqual([true, "heir"]);
    await isHealthy();
  });

  test("while netavark has its lock, neither its file nor the rule goes", async () => {
    const { node, run, crash } = await usePodmanHost(options);
    await run("other");
    await crash(await run("old", "--publish=8080:80"));
    const lock = "/run/containers/networks/firewall/firewall-reload.lock";
    const holder = node.start(["flock", lock, "sh", "-c", "echo held; cat"], { readsLines: true });
    await holder.line();
    const sweeping = node.start([node.binary, "gc"]);
    await eventually("it has judged", () => node.events("remove").length > 0);
    expect(await node.findings()).toEqual(["stale"]);
    holder.child.stdin.end();
    expect([(await sweeping.exited).status, await node.findings()]).toEqual([0, []]);
  });
});
