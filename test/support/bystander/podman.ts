// The bystander test's adapter for podman, with netavark or with CNI.

import { useNode } from "../fixture.ts";
import { BUSYBOX } from "../image.ts";
import { CONFLIST } from "../node.ts";
import { startPodman } from "../podman.ts";
import { conflistWith } from "../pods.ts";
import { eventually } from "../processes.ts";
import { SERVER_MOUNTS, serverCommand } from "./workload.ts";

const SUBNETS = { main: "10.42.0.0/20", side: "10.43.0.0/20" };

const networksOf = ({ isOnSideNetwork }) =>
  isOnSideNetwork ? { home: "side", second: "main" } : { home: "main", second: "side" };

/** ledger takes a PID namespace for a whole node only if a runtime's daemon is in it, and podman has none. */
async function imitateDaemon(node) {
  await node.must(["install", "-D", "/bin/sleep", "/run/stand-in/containerd"]);
  node.start(["/run/stand-in/containerd", "infinity"]);
}

/** A reload frees its address and asks for it again, and fails if podman has given it to another container meanwhile. */
function keepReloadsApart(operations) {
  const allocations = [];
  const reloads = [];
  const after = (others, own, operate) => (container) => {
    own.push(Promise.allSettled(others).then(() => operate(container)));
    return own.at(-1);
  };
  const allocating = ["run", "start", "restart", "connect"];
  return {
    ...operations,
    ...Object.fromEntries(allocating.map((name) => [name, after(reloads, allocations, operations[name])])),
    reload: after(allocations, reloads, operations.reload),
  };
}

/** The options are those of `startPodman`. */
export const podmanWith = (options) => async (setup) => {
  const installed = setup.installed && !options.driver;
  const node = await useNode({ containers: true, installed });
  node.remove(CONFLIST);
  await Promise.all([startPodman(node, options), imitateDaemon(node)]);

  /** podman exits with 0 after some failed teardowns, and only logs them. */
  async function podman(...args) {
    const { status, stdout, stderr } = await node.run(["podman", ...args]);
    if (status !== 0 || stderr.includes("level=error")) throw new Error(`exit status ${status}: ${stderr}`);
    return stdout.trim();
  }

  for (const [name, subnet] of Object.entries(SUBNETS)) {
    const conflist = conflistWith({ name, subnet, installed, bridge: { bridge: name, ipMasq: true } });
    if (options.driver) await podman("network", "create", "--disable-dns", `--subnet=${subnet}`, name);
    else node.write(`/etc/cni/net.d/${name}.conflist`, JSON.stringify(conflist));
  }

  /** Kills it with its conmon, which would have torn its network down. Returns its namespace's mount. */
  async function crash({ name }) {
    const format = "{{.State.ConmonPid}} {{.State.Pid}} {{.NetworkSettings.SandboxKey}}";
    const [conmon, pid, netns] = (await podman("inspect", "--format", format, name)).split(" ");
    await node.must(["kill", "-KILL", conmon, pid]);
    await eventually("it has ended", async () => (await node.run(["readlink", `/proc/${pid}/ns/net`])).status);
    return netns;
  }
  const remove = ({ name }) => podman("rm", "--force", name);

  const operations = {
    run: (container) =>
      podman(
        ...["run", "--detach", `--name=${container.name}`, `--network=${networksOf(container).home}`],
        ...container.ports.map((port) => `--publish=${port}`),
        ...SERVER_MOUNTS.map((path) => `--volume=${path}:${path}:ro`),
        ...["--stop-timeout=0", BUSYBOX, ...serverCommand(container.name)],
      ),
    ...Object.fromEntries(
      ["stop", "start", "restart", "pause", "unpause"].map((verb) => [verb, ({ name }) => podman(verb, name)]),
    ),
    /** podman leaves the teardown to a process in the background, and a start that overtakes it is lost. */
    async kill({ name }) {
      await podman("kill", name);
      await podman("wait", "--interval=20ms", name);
      await podman("container", "cleanup", name);
    },
    remove,
    connect: (container) => podman("network", "connect", networksOf(container).second, container.name),
    disconnect: (container) => podman("network", "disconnect", networksOf(container).second, container.name),
    reload: ({ name }) => podman("network", "reload", name),
    crash,
    async leak(container) {
      await node.must(["sh", "-ec", 'umount --lazy "$0"; rm "$0"', await crash(container)]);
      await remove(container);
    },
  };
  // That driver fails by itself to tear down a network's last container while a leaked jump is there.
  if (options.driver === "nftables") await operations.run({ name: "anchor", ports: [], isOnSideNetwork: true });
  return { node, operations: keepReloadsApart(operations) };
};
