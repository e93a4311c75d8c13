// Hosts with Docker alone, with real traffic.

import { describe, expect, onTestFinished, test } from "vitest";
import { useDockerHost } from "../support/docker.ts";
import { eventually } from "../support/processes.ts";
import { sized } from "../support/sizes.ts";
import { NODE_ADDRESS } from "../support/traffic.ts";

const TIMER = ["watch", "--once", "--keep-installed", "--repair"];
const DUAL_STACK = { ipv6: true, "fixed-cidr-v6": "fd00:7::/64" };

async function expectHealthy(node, notes = []) {
  expect(await node.json("doctor")).toMatchObject({ findings: [], notes, unchecked: [] });
  expect(await node.ledger(...TIMER)).toMatchObject({ status: 0, stderr: "" });
}

async function expectToKeepAll(node) {
  const before = await node.rules();
  for (const command of [["gc", "--all"], TIMER]) await node.ledger(...command);
  expect(await node.rules()).toBe(before);
}

const verdicts = async (node) =>
  (await node.json("list")).owners
    .map(({ pod, addresses, verdict }) => `${pod?.name ?? addresses[0]} ${verdict}`)
    .sort();

const dnatPorts = async (node) => (await node.rules()).match(/(?<=--dport )\d+(?= -j DNAT)/g) ?? [];

const append = (node, rule) => node.must(["iptables", "-t", "nat", "-A", "DOCKER", ...rule.split(" ")]);

describe.for([
  ["28", "nft", DUAL_STACK],
  ["20.10", "legacy", { "userland-proxy": false }],
  ...sized(
    [],
    [
      ["28", "legacy", { ...DUAL_STACK, "userland-proxy": false }],
      ["20.10", "nft", {}],
    ],
  ),
])("Docker %s with iptables-%s and %j", ([version, iptables, settings]) => {
  test("its ports are listed and explained by name, and a stale rule is reported, removed and put back", async () => {
    const { node, docker, run, leak } = await useDockerHost({ version, iptables, settings });
    const hosts = [NODE_ADDRESS.ipv4, ...(settings.ipv6 ? [NODE_ADDRESS.ipv6] : [])];
    const answers = (port) =>
      Promise.all(
        hosts.map((host, n) => node.answer(port, { host, sourcePort: port === 8080 ? undefined : 4000 + n })),
      );
    await run("shop", ["9090:80", "127.0.0.1:9091:80", "192.0.2.3:9092-9093:80-81"]);
    await run("old", ["8080:80", "5353:53/udp"]);
    await node.untilAnswers(8080, "old");
    await expectHealthy(node);
    expect((await node.ledger("list")).stdout).toMatch(/^shop +\w{12} +bridge +\S*9090.tcp.* live /m);
    expect((await node.ledger("explain", "9090")).stdout).toMatch(/^9090.tcp reaches shop/);
    expect((await node.ledger("explain", "9091")).stdout).toMatch(
      settings["userland-proxy"] === false
        ? /^127.0.0.1:9091.tcp reaches shop/
        : /^127.0.0.1:9091.tcp meets no DNAT rule, but its runtime serves it with a proxy.*docker-proxy .* for shop/s,
    );
    expect((await node.json("explain", "shop")).owners).toMatchObject([{ pod: { name: "shop" } }]);

    // The next container gets the address, and answers in the place of the one that has the port.
    const address = await leak("old", () => run("other", ["7070:80", "7070:53/udp"]));
    await run("new", ["8080:80", "5353:53/udp"]);
    await node.untilAnswers(8080, "other");
    expect(await answers("5353/udp")).toEqual(hosts.map(() => "other"));
    expect((await node.ledger("explain", "8080")).stdout).toMatch(/^8080.tcp is dead.*pod: new .*fix: ledger gc\n/s);

    await node.must([node.binary, "install", "--mode=report"]);
    await node.ledger(...TIMER);
    expect([await node.answer(8080), node.events("would-remove").length]).toEqual(["other", hosts.length]);
    await node.must([node.binary, "install", "--mode=enforce"]);
    await node.must([node.binary, ...TIMER]);
    expect([await answers(8080), await answers("5353/udp")].flat()).toEqual([...hosts, ...hosts].map(() => "new"));
    await expectHealthy(node);

    expect((await node.ledger("undo", address)).stderr).toContain("now belongs to other");
    await docker("rm", "--force", "other");
    await node.must([node.binary, "undo", address]);
    expect([await node.answer(8080), await node.findings()]).toEqual(["new", ["held"]]);
  });
});

describe.for(sized(["28"], ["20.10", "28"]))("Docker %s", (version) => {
  test("keeps the rules of a container that is starting, paused or on two networks, and those added by hand", async () => {
    const { node, docker, run, runArgs, addressesOf } = await useDockerHost({ version });
    await docker("network", "create", "a-side");
    await run("web", ["8080:80"]);
    await docker("network", "connect", "a-side", "web");
    await run("idle", ["8081:80"]);
    await docker("pause", "idle");
    // A frozen process cannot be killed, so a failure would leave the node behind.
    onTestFinished(() => node.run(["docker", "unpause", "idle"]));
    const [address] = await addressesOf("idle");
    await append(node, `-p tcp --dport 8001 -j DNAT --to-destination ${address}:80`);
    await append(node, "-p tcp --dport 8002 -j DNAT --to-destination 172.17.0.99:80");
    await expectToKeepAll(node);
    await expectHealthy(node, [{ code: "unknown-rule" }]);
    await docker("unpause", "idle");

    // These have the shape of Docker's own.
    await append(node, `! -i docker0 -p tcp --dport 8003 -j DNAT --to-destination ${address}:80`);
    await append(node, "! -i docker0 -p tcp --dport 8004 -j DNAT --to-destination 192.0.2.2:80");
    node.shim(
      "runc",
      '[[ " $* " != *" start "* ]] || { touch /run/held; while [[ -e /run/held ]]; do sleep .05; done; }; exec $real "$@"',
    );
    const starting = docker(...runArgs("late", ["8082:80"]));
    await eventually("it has its rule", async () => node.exists("/run/held") && (await node.rules()).includes("8082"));
    await expectToKeepAll(node);
    expect(
      (await node.json("list")).owners.filter(({ verdict }) => verdict === "unsure").map(({ code }) => code),
    ).toEqual(["maybe-manual", "maybe-manual", "runtime-starting"]);
    node.remove("/run/held");
    await starting;
    for (const [port, name] of [
      [8080, "web"],
      [8003, "idle"],
      [8082, "late"],
    ])
      await node.untilAnswers(port, name);
  });

  test("loses no rule while dockerd hangs or is down, and a stale one when it is back", async () => {
    const { node, run, leak } = await useDockerHost({ version, settings: { "live-restore": true } });
    await run("web", ["8080:80"]);
    await run("old", ["7070:80"]);
    const address = await leak("old");
    const pid = node.read("/run/docker.child").trim();
    await node.must(["kill", "-STOP", pid]);
    await expectToKeepAll(node);
    await node.must(["kill", "-CONT", pid]);
    expect(await verdicts(node)).toEqual([`${address} stale`, "web live"]);
    await node.must(["systemctl", "stop", "docker"]);
    await expectToKeepAll(node);
    expect([await verdicts(node), await node.answer(8080)]).toEqual([["172.17.0.2 live", `${address} unsure`], "web"]);
  });

  test("is healthy where it is told to write no rules", async () => {
    const { node, run } = await useDockerHost({ version, settings: { iptables: false, ip6tables: false } });
    await run("web", ["8080:80"]);
    await node.untilAnswers(8080, "web");
    await expectHealthy(node);
    expect((await node.ledger("list")).stdout).toMatch(/^web +\w{12} +bridge +8080.tcp /m);
    expect((await node.ledger("explain", "8080")).stdout).toMatch(
      /docker-proxy \(process \d+\) has the socket of 8080.tcp, for web/,
    );
  });
});

test("a port on loopback whose proxy has ended does not pass for healthy", async () => {
  const { node, run } = await useDockerHost();
  await run("web", ["127.0.0.1:8080:80"]);
  await node.must(["kill", "-KILL", String((await node.json("explain", "8080")).holders[0].pid)]);
  expect((await node.ledger("doctor")).stdout).toContain("127.0.0.1:8080/tcp may be dead, since only a proxy");
});

test("a second dockerd's rules stay, and those of a removed network go", async () => {
  const { node, docker, run, leak } = await useDockerHost();
  await docker("network", "create", "gone");
  await run("old", ["7070:80"], "--network=gone");
  await leak("old", () => docker("network", "rm", "gone"));
  // To the first daemon, a second one is a bridge that is none of its own.
  await node.must(["sh", "-ec", "ip link add docker1 up type bridge; ip address add 172.29.0.1/24 dev docker1"]);
  await append(node, "! -i docker1 -p tcp --dport 8080 -j DNAT --to-destination 172.29.0.2:80");
  await node.must([node.binary, "gc"]);
  expect(await dnatPorts(node)).toEqual(["8080"]);
});

describe("a stale rule's address goes to a new container during the rule's removal", () => {
  /** Runs `gc`, whose first removal stops `before` or `after` its write while `meanwhile` runs. */
  async function gcInterrupted(node, when, meanwhile) {
    const stop = "mkdir /run/stopped 2>/dev/null && until [[ -e /run/resume ]]; do sleep .05; done";
    const [before, after] = when === "before" ? [stop, ":"] : [":", stop];
    node.shim(
      "iptables-restore",
      `input=$(cat); [[ $input = *"-D "* ]] || exec $real "$@" <<<"$input"
      ${before}; $real "$@" <<<"$input"; status=$?; ${after}; exit $status`,
    );
    const gc = node.ledger("gc");
    await eventually("gc removes the rule", () => node.exists("/run/stopped"));
    await meanwhile();
    node.write("/run/resume", "");
    return gc;
  }

  async function useLeak() {
    const host = await useDockerHost({ settings: { "userland-proxy": false } });
    await host.run("old", ["8080:80"]);
    return { ...host, address: await host.leak("old") };
  }

  test("the rule is put back if the container relies on it", async () => {
    const { node, run } = await useLeak();
    await gcInterrupted(node, "before", () => run("new", ["8080:80"]));
    await node.untilAnswers(8080, "new");
    expect(node.events("put-back")).toHaveLength(1);
  });

  test("the rule is not doubled if dockerd is about to write it", async () => {
    const { node, run, leak } = await useDockerHost();
    // dockerd looks iptables up only as it starts.
    node.shim("iptables", '[[ $* != *"-A DOCKER"*DNAT* ]] || { touch /run/appending; sleep 2; }; exec $real "$@"');
    await node.must(["systemctl", "restart", "docker"]);
    await run("old", ["8080:80"]);
    await leak("old");
    node.remove("/run/appending");
    let starting;
    await gcInterrupted(node, "after", async () => {
      starting = run("new", ["8080:80"]);
      await eventually("dockerd appends the rule", () => node.exists("/run/appending"));
    });
    await starting;
    expect(await dnatPorts(node)).toEqual(["8080"]);
  });

  test("the rule is not put back if somebody else has deleted it", async () => {
    const { node, run, address } = await useLeak();
    await gcInterrupted(node, "before", async () => {
      const rule = `-p tcp --dport 8080 -j DNAT --to-destination ${address}:80`;
      await node.must(["iptables", "-t", "nat", "-D", "DOCKER", ...rule.split(" ")]);
      await run("new", []);
    });
    expect(await dnatPorts(node)).toEqual([]);
  });
});

test("a leftover rule to a container's first network goes behind the rule to its second", async () => {
  const { node, docker, run, addressesOf } = await useDockerHost({ version: "28" });
  await run("web", ["8080:80"]);
  const [address] = await addressesOf("web");
  await append(node, `! -i docker0 -p tcp --dport 8080 -j DNAT --to-destination ${address}:80`);
  // Docker moves the ports to the network whose name sorts first, and deletes one of the two equal rules.
  await docker("network", "create", "a-side");
  await docker("network", "connect", "a-side", "web");
  expect([await node.isSilent(8080), await verdicts(node)]).toEqual([true, [`${address} unsure`, "web live"]]);
  await node.ledger("gc");
  expect([await node.answer(8080), await dnatPorts(node)]).toEqual(["web", ["8080", "8080"]]);

  await node.must([node.binary, "gc", "--id", address, "--force"]);
  expect([await node.answer(8080), await dnatPorts(node)]).toEqual(["web", ["8080"]]);
  await expectHealthy(node);
});

test("a snapshot of a Docker host gives the same answers", async () => {
  const { node, run, leak } = await useDockerHost();
  await run("old", ["8080:80"]);
  await leak("old", () => run("other", []));
  await run("new", ["8080:80"]);
  await node.must([node.binary, "snapshot", "--output=/run/node.json"]);
  const { findings } = await node.json("doctor");
  expect([findings.map(({ code }) => code), (await node.json("doctor", "--snapshot=/run/node.json")).findings]).toEqual(
    [["shadowed", "stale"], findings],
  );
});

test("Docker 29's nftables table is followed by the path, and left alone", async () => {
  const { node, run, addressesOf } = await useDockerHost({ settings: { iptables: false } });
  await run("web", ["8080:80"]);
  const input = `table ip docker-bridges {
    chain nat-PREROUTING { type nat hook prerouting priority dstnat; fib daddr type local jump nat-prerouting-and-output; }
    chain nat-prerouting-and-output {
      iifname != "docker0" tcp dport 8080 counter dnat to ${(await addressesOf("web"))[0]}:80 comment "DNAT"
      iifname != "docker0" tcp dport 7070 counter dnat to 172.17.0.99:80 comment "DNAT"
    }
  }`;
  await node.must(["nft", "-f", "-"], { input });
  await node.must([node.binary, "gc", "--all"]);
  await expectHealthy(node);
  expect([(await node.ledger("explain", "8080")).stdout, await node.must(["nft", "list", "ruleset"])]).toEqual([
    expect.stringMatching(/^8080.tcp is taken by Docker, which sends it to 172.17.0.2:80.*web/s),
    expect.stringContaining("172.17.0.99"),
  ]);
});
