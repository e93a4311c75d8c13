import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { useNode } from "../support/fixture.ts";
import { DATA_DIR } from "../support/node.ts";
import { BINARIES, FIXTURES } from "../support/paths.ts";
import { conflistWith } from "../support/pods.ts";

const ENV = { CNI_COMMAND: "ADD", CNI_CONTAINERID: "abc", CNI_NETNS: "/run/netns/none", CNI_IFNAME: "eth0" };
const CONFIG = { cniVersion: "1.1.0", name: "cbr0", type: "ledger", prevResult: { ips: [] } };

const call = (node, env, config) =>
  node.run([node.binary], {
    env: { ...ENV, ...env },
    input: typeof config === "string" ? config : JSON.stringify({ ...CONFIG, ...config }),
  });

describe.each(Object.keys(BINARIES))("the %s binary", (binary) => {
  test("serves every call that real runtimes were seen to make", async () => {
    const node = await useNode({ binary });
    for (const file of readdirSync(join(FIXTURES, "calls"))) {
      const { env, stdin } = JSON.parse(readFileSync(join(FIXTURES, "calls", file), "utf8"));
      const { status, stdout, stderr } = await call(node, env, JSON.stringify(stdin));
      const expected = env.CNI_COMMAND === "ADD" ? `${JSON.stringify(stdin.prevResult)}\n` : "";
      expect({ file, status, stdout, stderr }).toEqual({ file, status: 0, stdout: expected, stderr: "" });
    }
    expect(
      node
        .journal()
        .map(({ event }) => event)
        .join(" "),
    ).toBe("add del del add del add add del");
    expect(node.journal()[0].ports).toEqual([
      { protocol: "tcp", hostPort: 8080, containerPort: 80 },
      { protocol: "udp", hostPort: 5353, containerPort: 53 },
    ]);
  });

  test("works with an empty environment and no Node", async () => {
    const node = await useNode({ binary });
    const dead = await node.deadPod("dead", { ports: [80] });
    await node.must([
      "bash",
      "-c",
      'for node in "$@"; do [ ! -e "$node" ] || mount --bind /dev/null "$node"; done',
      "-",
      "/usr/bin/node",
      process.execPath,
    ]);
    await node.must(["env", "-i", node.binary, "gc"]);
    expect(await node.hasRules(dead)).toBe(false);
  });

  test("takes no code or settings from NODE_OPTIONS or its working directory", async () => {
    const node = await useNode({ binary });
    node.write("/run/cwd/hook.cjs", "console.log('hooked')");
    node.write("/run/cwd/bunfig.toml", 'preload = ["./hook.cjs"]');
    node.write("/run/cwd/.env", "CNI_COMMAND=VERSION");
    const stdout = await node.must([
      "env",
      "-C",
      "/run/cwd",
      "NODE_OPTIONS=--require=./hook.cjs",
      node.binary,
      "--version",
    ]);
    expect(stdout).toMatch(/^ledger \d+\.\d+\.\d+\n$/);
  });
});

test("prevResult goes back byte for byte, at every version", async () => {
  const node = await useNode();
  const prevResult = '{ "big": 18446744073709551615, "future":{"a":[1.0,"}\\""]},\n"ips":null }';
  for (const version of ["0.3.0", "0.3.1", "0.4.0", "1.0.0", "1.1.0"]) {
    const input = `{"cniVersion":"${version}","name":"cbr0","args":{"prevResult":{}},"prevResult":${prevResult},"runtimeConfig":{"portMappings":null}}`;
    expect(await call(node, {}, input)).toMatchObject({ status: 0, stdout: `${prevResult}\n` });
  }
});

test("VERSION answers whatever its input, and STATUS needs nothing", async () => {
  const node = await useNode();
  const supportedVersions = ["0.3.0", "0.3.1", "0.4.0", "1.0.0", "1.1.0"];
  for (const [input, cniVersion] of [
    ['{"cniVersion":"0.4.0"}', "0.4.0"],
    ["", "1.1.0"],
    ["{", "1.1.0"],
  ]) {
    const { stdout } = await call(node, { CNI_COMMAND: "VERSION", CNI_CONTAINERID: "", CNI_NETNS: "dummy" }, input);
    expect(JSON.parse(stdout)).toEqual({ cniVersion, supportedVersions });
  }
  expect(await call(node, { CNI_COMMAND: "STATUS", CNI_CONTAINERID: "" }, {})).toMatchObject({ status: 0, stdout: "" });
});

test("a malformed call gets the specification's error, and nothing is written", async () => {
  const node = await useNode();
  const cases = [
    [6, {}, ""],
    [6, {}, "not found"],
    [6, {}, "[]"],
    [6, {}, `{"pad":"${"x".repeat(5 << 20)}"}`],
    [6, {}, `{"deep":${"[".repeat(100_000)}${"]".repeat(100_000)}}`],
    [4, { CNI_COMMAND: "no such file or directory" }, {}],
    [4, { CNI_COMMAND: "constructor" }, {}],
    [4, { CNI_CONTAINERID: "../x" }, {}],
    [4, { CNI_COMMAND: "DEL", CNI_CONTAINERID: "a\n" }, {}],
    [4, { CNI_NETNS: "" }, {}],
    [4, { CNI_IFNAME: "a/b" }, {}],
    [4, { CNI_IFNAME: "sixteen-letters!" }, {}],
    [4, { CNI_COMMAND: "GC" }, {}],
    [1, {}, { cniVersion: "0.2.0" }],
    [1, {}, { cniVersion: undefined }],
    [1, { CNI_COMMAND: "CHECK" }, { cniVersion: "0.3.1" }],
    [1, { CNI_COMMAND: "STATUS" }, { cniVersion: "1.0.0" }],
    [7, {}, { name: "../net" }],
    [7, {}, { name: undefined }],
    [7, {}, { prevResult: undefined }],
    [7, {}, { prevResult: "not found" }],
    [7, {}, { runtimeConfig: { portMappings: [{ hostPort: "80" }] } }],
    [7, {}, { mode: "reprot" }],
    [7, {}, { dataDir: "relative" }],
  ];
  for (const [index, [code, env, config]] of cases.entries()) {
    const { status, stdout } = await call(node, env, config);
    expect({ index, status, ...JSON.parse(stdout) }).toMatchObject({
      index,
      status: 1,
      code,
      cniVersion: expect.any(String),
      msg: expect.any(String),
    });
    expect(stdout).not.toMatch(/not found|no such file or directory/i);
  }
  expect(node.exists(DATA_DIR)).toBe(false);
});

test("a bad setting fails ADD alone, and stops removals", async () => {
  const node = await useNode();
  const pod = await node.startPod("web", { ports: [80] });
  const dead = await node.deadPod("dead", { ports: [81] });
  const conflist = conflistWith({ ledger: { graceSeconds: "soon" } });
  await expect(node.cni("ADD", pod, { conflist, only: ["ledger"] })).rejects.toThrow(
    "graceSeconds must be of type number",
  );
  await node.cni("CHECK", pod, { conflist, only: ["ledger"] });
  expect(await node.cni("DEL", pod, { conflist })).toContain("graceSeconds");
  expect([await node.hasRules(pod), await node.hasRules(dead)]).toEqual([false, true]);
});

test("CHECK fails only for rules that the pod had at ADD, and never in report mode or when it cannot look", async () => {
  const node = await useNode();
  const pod = await node.startPod("web", { ports: [80, "53/udp"] });
  const older = await node.startPod("older", { ports: [81], recorded: false });
  const check = (subject, conflist) => node.plugin("CHECK", subject, "ledger", conflist && { conflist });
  expect((await check(pod)).status).toBe(0);
  await node.must(["iptables", "-t", "nat", "-D", "CNI-HOSTPORT-DNAT", "2"]);
  expect(JSON.parse((await check(pod)).stdout)).toMatchObject({
    code: 100,
    msg: "the hostPort rules for 53/udp are gone",
  });
  expect((await check(pod, conflistWith({ ledger: { mode: "report" } }))).status).toBe(0);

  await node.must(["iptables", "-t", "nat", "-F", "CNI-HOSTPORT-DNAT"]);
  expect([(await check(older)).status, (await check(older)).status]).toEqual([0, 0]);
  expect(JSON.parse(node.read(node.recordFileOf(older)))).toMatchObject({ origin: "check", pod: { name: "older" } });
  node.shim("iptables", "exit 4");
  expect((await check(pod)).status).toBe(0);
});

test("the record and the journal hold the attachment, the evidence and the rule text, for root alone", async () => {
  const node = await useNode();
  const pod = await node.startPod("web", { ports: [80], idle: true });
  expect(JSON.parse(node.read(node.recordFileOf(pod)))).toMatchObject({
    version: 1,
    id: pod.id,
    ifname: "eth0",
    network: "cbr0",
    pod: { namespace: "default", name: "web" },
    addresses: ["10.42.0.2/20"],
    ports: [{ protocol: "tcp", hostPort: 80, containerPort: 80 }],
    netns: { path: pod.netns, inode: Number(await node.must(["stat", "-c", "%i", pod.netns])) },
    link: { name: pod.link, index: Number(await node.must(["cat", `/sys/class/net/${pod.link}/ifindex`])) },
    boot: readFileSync("/proc/sys/kernel/random/boot_id", "utf8").trim(),
    firewall: { backend: "iptables-nft", program: "/usr/sbin/iptables" },
  });
  const rules = (await node.rules()).split("\n").filter((line) => /^-A.*CNI-DN-/.test(line));
  await node.kill(pod);
  await node.ledger("gc");

  const removal = node.journal().at(-1);
  expect(removal.cuts[0].rules.map(({ text }) => text).sort()).toEqual(rules.sort());
  expect(removal.evidence).toContainEqual({
    witness: "record",
    says: "dead",
    code: "link-gone",
    reason: `its link ${pod.link} is gone`,
  });
  expect(node.recordFiles()).toEqual([]);
  expect(await node.must(["find", DATA_DIR, "-perm", "/077"])).toBe("");
});

test("in report mode no plugin call or watch removes anything, but the journal says what would go", async () => {
  const node = await useNode({ ledger: { mode: "report" } });
  const old = await node.deadPod("old", { ports: [80] });
  const successor = await node.startPod("new", { ports: [80] });
  await node.cni("CHECK", successor, { only: ["ledger"] });
  await node.cni("DEL", { ...old, id: "other" }, { netns: "", conflist: conflistWith({ name: "enforcing" }) });
  expect(node.journal().filter(({ event }) => /remove/.test(event))).toMatchObject([
    { event: "would-remove", id: old.id },
  ]);
  node.setConflist(conflistWith({ installed: false }));
  expect((await node.ledger("watch", "--once")).stdout).toContain('"would-remove"');
  expect(await node.isSilent(80)).toBe(true);

  await node.ledger("gc");
  expect(await node.answer(80)).toBe("new");
});

test("records stay bounded by plugin calls alone, however pods end", async () => {
  const node = await useNode();
  const web = await node.startPod("web", { ports: [80], idle: true });
  for (const ports of [[], [81]]) {
    await node.deadPod("lost", { ports });
    const pod = await node.startPod("clean", { ports, idle: true });
    await node.cni("DEL", pod);
    await node.kill(pod);
  }
  const { command, ...call } = node.callFor("DEL", { id: "stray", netns: "", ports: [] }, "ledger");
  await node.must(["unshare", "--time", "--boottime=61", "--fork", ...command], call);
  expect(node.recordFiles()).toEqual([node.recordFileOf(web)]);
});
