// Runs in the guest, whose own firewall and units it changes. It prints what it sees, and vm.test.ts judges that.

import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { driveContainerd, startContainerd } from "../support/containerd.ts";
import { BUSYBOX, busyboxImage } from "../support/image.ts";
import { CONFLIST, startNode } from "../support/node.ts";
import { conflistWith } from "../support/pods.ts";
import { eventually, run, succeed } from "../support/processes.ts";
import { NODE_ADDRESS } from "../support/traffic.ts";

if (readFileSync("/etc/hostname", "utf8") !== "ledger-guest\n") throw new Error("this is not the test's guest");

const must = (...command) => succeed(run(command));
const say = (name, value) => console.log(`${name}=${JSON.stringify(value)}`);
const chains = async () => (await must("iptables-save", "-t", "nat")).match(/^:CNI-DN/gm)?.length ?? 0;
const answer = async (port) =>
  (await run(["timeout", "10", "busybox", "wget", "-qO-", `http://${NODE_ADDRESS.ipv4}:${port}/`])).stdout.trim();
const ledger = async (...args) => JSON.parse((await run(["ledger", ...args, "--json"])).stdout);

/** The guest itself, as the support code expects a node. */
const guest = {
  dir: "/tmp",
  path: (path) => path,
  must: (command) => must(...command),
  conflist: conflistWith({ installed: false }),
};
const containerd = driveContainerd(guest);

async function firstBoot() {
  say("cgroups", (await must("stat", "-fc", "%T", "/sys/fs/cgroup")).trim());
  const original = JSON.stringify(guest.conflist);
  writeFileSync(CONFLIST, original);
  await containerd.load(await busyboxImage(guest), BUSYBOX);
  await containerd.runPod("before", ["81:80"]);

  await must("dpkg", "--force-depends", "--install", "/cni-ledger.deb");
  say("untouched", [
    readFileSync(CONFLIST, "utf8") === original,
    (await run(["systemctl", "is-enabled", "ledger.timer"])).stdout.trim(),
  ]);
  const { binaries, confirmation } = await ledger("install");
  say("installed", [binaries, confirmation.state]);
  await must("systemctl", "enable", "--now", "ledger.timer");
  await containerd.runPod("old", [80]);

  writeFileSync(CONFLIST, original);
  await must("iptables", "-t", "nat", "-F", "CNI-HOSTPORT-DNAT");
  await eventually(
    "the timer has mended both",
    async () => (await answer(80)) && readFileSync(CONFLIST, "utf8") !== original,
    300,
  );
  say("mended", [await answer(80), await answer(81)]);
  writeFileSync("/saved.rules", await must("iptables-save"));
  say("saved", await chains());
}

async function secondBoot() {
  await eventually("the timer has swept", async () => (await chains()) === 0, 300);
  const journal = (await must("ledger", "log", "--json"))
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line));
  say(
    "swept",
    journal.flatMap(({ event, trigger, code }) => (event === "remove" ? `${trigger} ${code}` : [])),
  );
  await containerd.runPod("new", [80]);
  say("successor", await answer(80));
  say("warned", (await ledger("uninstall", "--dry-run")).problems);

  await must("dpkg", "--remove", "cni-ledger");
  await containerd.runPod("last", ["82:80"]);
  say("removed", [
    readFileSync(CONFLIST, "utf8").includes("ledger"),
    existsSync("/usr/lib/cni/ledger"),
    await answer(82),
  ]);

  const node = await startNode({ containers: true });
  await (await startContainerd(node)).runPod("nested", [80]);
  say("harness", await node.answer(80));
  await node.stop();
}

await must("ip", "link", "add", "uplink", "type", "bridge");
await must("ip", "address", "add", `${NODE_ADDRESS.ipv4}/32`, "dev", "uplink");
await must("ip", "link", "set", "uplink", "up");
await eventually("containerd serves CRI", containerd.list, 300);
await (process.argv[2] === "first" ? firstBoot : secondBoot)();
