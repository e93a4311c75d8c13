// A real containerd in a node, driven through CRI as the kubelet drives it.
import { BinaryReader } from "@bufbuild/protobuf/wire";
import { decodeSandboxes } from "../../src/runtimes/cri.ts";
import { callGrpc } from "../../src/runtimes/grpc.ts";
import { protobuf } from "./grpc.ts";
import { BUSYBOX, busyboxImage, webServer } from "./image.ts";
import { mappingOf } from "./pods.ts";
import { eventually } from "./processes.ts";

export const CONTAINERD_SOCKET = "/run/containerd/containerd.sock";

function firstText(reply) {
  const reader = new BinaryReader(reply);
  reader.tag();
  return reader.string();
}

const NAMESPACE = { pod: 0, container: 1, node: 2 };

/** One that runs already. */
export function driveContainerd(node) {
  const call = (method, message, service = "RuntimeService") =>
    callGrpc(
      node.path(CONTAINERD_SOCKET),
      `/runtime.v1.${service}/${method}`,
      protobuf(message),
      AbortSignal.timeout(120_000),
    );

  /** By sandbox ID. CreateContainer wants its sandbox's again. */
  const configs = new Map();

  const containerd = {
    list: async () => decodeSandboxes(await call("ListPodSandbox", {})),
    stateOf: async ({ id }) => (await containerd.list()).find((sandbox) => sandbox.id === id)?.stateName,
    ctr: (...args) => node.must(["ctr", "--namespace", "k8s.io", ...args]),
    async load(archive, name) {
      await containerd.ctr("images", "import", ...(node.suite === "sid" ? ["--local"] : []), archive);
      await eventually(
        "CRI has the image",
        async () => (await call("ImageStatus", { 1: { 1: name } }, "ImageService")).length,
      );
    },

    /** With a web server on port 80, unless `bare`. */
    async runPod(name, ports = [], { bare, hostNetwork } = {}) {
      const mappings = ports
        .map(mappingOf)
        .map((port) => ({ 1: Number(port.protocol === "udp"), 2: port.containerPort, 3: port.hostPort }));
      const namespaces = { 1: hostNetwork ? NAMESPACE.node : NAMESPACE.pod, 2: NAMESPACE.container };
      const config = {
        1: { 1: name, 2: `uid-${name}`, 3: "default" },
        5: mappings,
        8: { 1: "/pods", 2: { 1: namespaces } },
      };
      const pod = { name, id: firstText(await call("RunPodSandbox", { 1: config })), network: node.conflist.name };
      configs.set(pod.id, { config, namespaces });
      if (bare) return pod;
      await containerd.startContainer(pod, webServer(name));
      await eventually("its server listens", async () => {
        const [, pid] = new RegExp(`${pod.container} +(\\d+)`).exec(await containerd.ctr("tasks", "list"));
        return (await node.must(["cat", `/proc/${pid}/net/tcp`, `/proc/${pid}/net/tcp6`])).includes(":0050 ");
      });
      return pod;
    },
    /** `mounts` are the node's directories that it gets, read-only. */
    async startContainer(pod, command, mounts = []) {
      const { config, namespaces } = configs.get(pod.id);
      const container = {
        1: { 1: "web" },
        2: { 1: BUSYBOX },
        3: command,
        7: mounts.map((path) => ({ 1: path, 2: path, 3: 1 })),
        15: { 2: { 3: namespaces } },
      };
      pod.container = firstText(await call("CreateContainer", { 1: pod.id, 2: container, 3: config }));
      await call("StartContainer", { 1: pod.container });
    },
    pause: ({ container }) => containerd.ctr("tasks", "pause", container),
    killContainer: ({ container }) => call("StopContainer", { 1: container }),
    stopPod: ({ id }) => call("StopPodSandbox", { 1: id }),
    async removePod(pod) {
      await containerd.stopPod(pod);
      await call("RemovePodSandbox", { 1: pod.id });
    },
    async netnsOf({ id }) {
      const { Spec } = JSON.parse(await containerd.ctr("containers", "info", id));
      return Spec.linux.namespaces.find(({ type }) => type === "network").path;
    },
    /** Kills the pause process, and the workload unless it is spared. containerd sends no DEL for that. */
    async crash(pod, { sparesWorkload } = {}) {
      for (const task of [pod.id, ...(sparesWorkload || !pod.container ? [] : [pod.container])]) {
        await containerd.ctr("tasks", "kill", "--signal", "SIGKILL", task);
        await eventually("the task is gone", async () => !(await containerd.ctr("tasks", "list")).includes(task));
      }
      await eventually("the sandbox is NOTREADY", async () => (await containerd.stateOf(pod)) === "NOTREADY");
    },
  };
  return containerd;
}

/** `binDir` and `confDir` are where it looks for CNI. `wrapper` is a command that it runs under. */
export async function startContainerd(
  node,
  { binDir = "/opt/cni/bin", confDir = "/etc/cni/net.d", wrapper = [] } = {},
) {
  node.write(
    "/run/containerd.toml",
    `version = 2
    [plugins."io.containerd.grpc.v1.cri"]
    sandbox_image = "${BUSYBOX}"
    restrict_oom_score_adj = true
    disable_apparmor = true
    cni = { bin_dir = "${binDir}", conf_dir = "${confDir}" }`,
  );
  let daemon;
  const containerd = {
    ...driveContainerd(node),
    launch() {
      daemon = node.start([...wrapper, "containerd", "--config", "/run/containerd.toml"]);
    },
    async start() {
      containerd.launch();
      await eventually("containerd serves CRI", containerd.list);
    },
    signal: (signal) => node.signal(daemon, signal),
    async stop(signal = "SIGTERM") {
      containerd.signal(signal);
      await new Promise((resolve) => daemon.child.once("exit", resolve));
    },
  };
  await containerd.start();
  containerd.image = await busyboxImage(node);
  await containerd.load(containerd.image, BUSYBOX);
  return containerd;
}
