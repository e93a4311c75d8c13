// Which process has a port's socket. nerdctl.test.ts has nerdctl's helper.

import { expect, test } from "vitest";
import { useDockerHost } from "../support/docker.ts";
import { useNode } from "../support/fixture.ts";
import { BUSYBOX, webServer } from "../support/image.ts";
import { CONFLIST } from "../support/node.ts";
import { startPodman } from "../support/podman.ts";
import { eventually } from "../support/processes.ts";
import { SOON } from "../support/watch.ts";

const leftovers = async (node, ...command) =>
  (await node.json(...command)).findings.flatMap(({ code, fix }) => (code === "leaked-port-holder" ? fix : []));

test("explain names an ordinary server", async () => {
  const node = await useNode();
  const server = node.start(["sh", "-c", "echo $$; exec busybox httpd -f -p 8080"], { readsLines: true });
  const pid = Number(await server.line());
  await expect
    .poll(async () => (await node.json("explain", "8080")).holders, SOON)
    .toEqual([{ pid, program: "busybox", ports: ["8080/tcp"] }]);
  expect([(await node.json("explain", "8081")).holders, await node.findings()]).toEqual([[], []]);
});

test("a docker-proxy that has outlived its daemon is named by explain and gc, and neither ends it", async () => {
  const { node, run, leaveProxies } = await useDockerHost({ version: "28" });
  await run("old", ["0.0.0.0:8080:80"]);
  const [pid] = await leaveProxies("old");
  const fix = [`kill -9 ${pid}`];
  expect([await leftovers(node, "gc"), await leftovers(node, "explain", "8080")]).toEqual([fix, fix]);
  await expect(run("new", ["8080:80"])).rejects.toThrow("address already in use");
});

test("conmon is named with its container, and is a finding once that has ended", async () => {
  const node = await useNode({ containers: true, installed: false });
  node.remove(CONFLIST);
  const podman = await startPodman(node, { driver: "iptables" });
  await podman("run", "--detach", "--name=shop", "--publish=8080:80", BUSYBOX, ...webServer("shop"));
  const [conmon, pid] = (await podman("inspect", "--format={{.State.ConmonPid}} {{.State.Pid}}", "shop")).split(" ");
  expect((await node.ledger("explain", "shop")).stdout).toContain(
    `conmon (process ${conmon}) has the socket of 8080/tcp, for shop`,
  );
  expect([(await node.ledger("list")).stdout, await leftovers(node, "doctor")]).toEqual([
    expect.stringMatching(/^shop /m),
    [],
  ]);

  await node.must(["sh", "-ec", `kill -STOP ${conmon}; kill -9 ${pid}`]);
  await expect.poll(() => leftovers(node, "explain", "8080"), { timeout: 20_000 }).toEqual([`kill -9 ${conmon}`]);
});

test("rootlessport is a finding once nothing has the other end of its pipe", async () => {
  const node = await useNode();
  // Stand-ins: Perl under each name, with the pipe that podman gives them.
  for (const name of ["rootlessport", "conmon"])
    await node.must(["install", "-D", "/usr/bin/perl", `/run/stand-in/${name}`]);
  const holder = "use IO::Socket; $s = IO::Socket::INET->new(LocalPort => 8080, Listen => 1); sleep";
  const script = `/run/stand-in/conmon -e 'fork; sleep' -- -c abc -n shop | /run/stand-in/rootlessport -e "$0" 3<&0`;
  node.start(["sh", "-c", script, holder]);
  const holders = async () => (await node.json("explain", "8080")).holders;
  await expect
    .poll(holders, { timeout: 20_000 })
    .toMatchObject([{ program: "rootlessport", id: "abc", pod: { name: "shop" } }]);
  expect(await leftovers(node, "doctor")).toEqual([]);

  await node.must(["kill", ...(await node.must(["pgrep", "-x", "conmon"])).trim().split("\n")]);
  await eventually("it is a finding", async () => (await leftovers(node, "doctor")).length);
  expect(await leftovers(node, "doctor")).toEqual([`kill -9 ${(await holders())[0].pid}`]);
});
