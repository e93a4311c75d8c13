import { expect, test } from "vitest";
import { startContainerd } from "../support/containerd.ts";
import { startDocker } from "../support/docker.ts";
import { useNode } from "../support/fixture.ts";
import { BUSYBOX, webServer } from "../support/image.ts";
import { startPodman } from "../support/podman.ts";
import { newId } from "../support/pods.ts";
import { eventually } from "../support/processes.ts";

const INGRESS = [80, "443:80"];

test("dockerd: the original outage, a DEL with another ID", async () => {
  const node = await useNode({ containers: true, cniVersion: "0.3.1" });
  const { docker, runPod } = await startDocker(node);
  const old = await runPod("old", INGRESS);
  await node.untilAnswers(80, "old");
  await docker("kill", old.id);
  await runPod("new", INGRESS, { skip: ["ledger"] });
  expect([await node.hasRules(old), await node.isSilent(80), await node.isSilent(443)]).toEqual([true, true, true]);

  expect(await node.cni("DEL", old, { id: newId(), netns: "" })).toBe("");
  expect([await node.answer(80), await node.answer(443), await node.hasRules(old)]).toEqual(["new", "new", false]);
  const { lookedAt, owners } = await node.json("gc");
  expect(lookedAt.runtimes).toContainEqual({
    runtime: "Docker",
    socket: "/run/docker.sock",
    outcome: "listed",
    containers: 2,
  });
  expect(owners).toMatchObject([{ pod: { name: "new" }, verdict: "live" }]);
  expect(JSON.parse(node.read(node.recordFileOf(owners[0])))).toMatchObject({
    origin: "adoption",
    link: { name: expect.stringMatching(/^veth/) },
  });
});

test("dockerd: the lost checkpoint, a DEL with empty mappings", async () => {
  const node = await useNode({ containers: true, cniVersion: "0.3.1" });
  const { runPod } = await startDocker(node);
  const old = await runPod("old", INGRESS);
  await runPod("new", INGRESS);
  await node.cni("DEL", old, { mappings: [], only: ["portmap"] });
  await node.untilAnswers(80, "old");

  await node.cni("DEL", old, { mappings: [] });
  expect([await node.answer(80), await node.answer(443), await node.hasRules(old)]).toEqual(["new", "new", false]);
});

test("dockerd: doctor finds a pod that landed on docker0", async () => {
  const node = await useNode({ containers: true });
  const { pause, runPod } = await startDocker(node);
  await runPod("proper", [80]);
  await pause("starting");
  await node.must(["docker", "run", "--detach", BUSYBOX]);
  await pause("on-host", "host");
  expect(await node.findings()).toEqual([]);

  await pause("stray", "default");
  expect((await node.json("doctor")).findings).toMatchObject([{ code: "bypassed-cni", pod: { name: "stray" } }]);
});

test("podman: run, stop and restart take no time-out, and its container survives a sweep beside containerd's", async () => {
  const node = await useNode({ containers: true });
  const containerd = await startContainerd(node);
  const podman = await startPodman(node);
  node.start(["podman", "system", "service", "--time=0", "unix:///run/docker.sock"]);
  await eventually("podman listens at Docker's path", async () =>
    (await node.ledger("gc")).stdout.includes("podman at /run/docker.sock"),
  );
  await containerd.runPod("kube", ["81:80"]);
  // An unsettled owner makes every call of podman's ask the runtimes.
  const unsettled = await node.sandbox("unsettled", { ports: [82, "192.0.2.3@80"] });
  await node.cni("ADD", unsettled);

  await podman("run", "--detach", "--name=web", "--network=cbr0", "--publish=80:80", BUSYBOX, ...webServer("podman"));
  await node.untilAnswers(80, "podman");
  // conmon binds the port too, so that no server can.
  expect([await node.must(["ss", "-Hltn", "sport = 80"]), (await node.json("doctor")).notes]).toEqual([
    expect.stringContaining("LISTEN"),
    [],
  ]);
  await podman("restart", "--time=0", "web");
  await node.untilAnswers(80, "podman");
  await podman("stop", "--time=0", "web");
  expect(await node.isSilent(80)).toBe(true);
  await podman("start", "web");
  await node.untilAnswers(80, "podman");

  await node.ledger("gc", "--all", "--grace-seconds", "0");
  expect([await node.answer(80), await node.answer(81)]).toEqual(["podman", "kube"]);
  const warnings = node.journal().filter(({ event }) => event === "warning");
  expect(warnings.filter(({ reason }) => !/^192\.0\.2\.3:80\/tcp of \w+ is blocked/.test(reason))).toEqual([]);
  expect(node.hungSockets()).toEqual([]);
});

test("a Docker that systemd would start on demand is not started by a command or a plugin call, and is asked once it runs", async () => {
  const node = await useNode({ containers: true });
  const dockerd = [
    "dockerd",
    "--host=fd://",
    "--iptables=false",
    "--ip6tables=false",
    "--bridge=none",
    "--ip-forward=false",
  ];
  const activator = node.start(["systemd-socket-activate", "--listen=/run/docker.sock", "--setenv=PATH", ...dockerd]);
  await eventually("systemd listens", () => node.exists("/run/docker.sock"));
  await node.deadPod("old", { ports: [80], recorded: false });
  await node.startPod("new", { ports: [80] });
  for (const command of ["doctor", "gc", "install"]) await node.ledger(command);
  expect([await node.answer(80), activator.output.stderr]).toEqual(["new", expect.not.stringContaining("Execing")]);

  await eventually("dockerd answers", () => node.must(["docker", "version"]), 60);
  expect((await node.json("list")).lookedAt.runtimes).toContainEqual(
    expect.objectContaining({ runtime: "Docker", outcome: "listed" }),
  );
});

test("beside Docker's own FORWARD rules, doctor passes podman's port just when it answers", async () => {
  const node = await useNode({ containers: true });
  node.setConflist({
    ...node.conflist,
    plugins: [...node.conflist.plugins, { type: "firewall", backend: "iptables" }],
  });
  node.start(["dockerd", "--bip=172.31.0.1/24", "--exec-opt=native.cgroupdriver=cgroupfs"]);
  await eventually("dockerd answers", () => node.must(["docker", "version"]), 60);
  const podman = await startPodman(node);
  await podman("run", "--detach", "--network=cbr0", "--publish=80:80", BUSYBOX, ...webServer("web"));

  // Docker sets the policy to DROP, and the firewall plugin lets only replies in.
  expect([await node.isSilent(80), await node.findings()]).toEqual([true, ["blocked"]]);
  await node.must(["iptables", "-I", "DOCKER-USER", "-m", "conntrack", "--ctstate", "DNAT", "-j", "ACCEPT"]);
  await node.untilAnswers(80, "web");
  expect(await node.json("doctor")).toMatchObject({ findings: [], unchecked: [] });
});
