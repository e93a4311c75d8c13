import { CONTAINERD_SOCKET } from "./containerd.ts";
import { BUSYBOX, webServer } from "./image.ts";
import { NODE_ADDRESS } from "./traffic.ts";

const MANIFESTS = "/run/manifests";

/** A kubelet on the node's containerd. Without a `--kubeconfig` among `flags` it is standalone. `kubectl logs` and `exec` need one that `serves`. */
export function startKubelet(node, { address = NODE_ADDRESS.ipv4, flags = [], serves = false } = {}) {
  const config = {
    apiVersion: "kubelet.config.k8s.io/v1beta1",
    kind: "KubeletConfiguration",
    containerRuntimeEndpoint: `unix://${CONTAINERD_SOCKET}`,
    staticPodPath: MANIFESTS,
    fileCheckFrequency: "1s",
    enableServer: serves,
    readOnlyPort: 0,
    healthzPort: 0,
    resolvConf: "",
    makeIPTablesUtilChains: false,
    authentication: { webhook: { enabled: false }, anonymous: { enabled: true } },
    authorization: { mode: "AlwaysAllow" },
    cgroupDriver: "cgroupfs",
    cgroupsPerQOS: false,
    enforceNodeAllocatable: [],
    failCgroupV1: false,
    failSwapOn: false,
    oomScoreAdj: 0,
    protectKernelDefaults: true,
    volumePluginDir: "/var/lib/kubelet/volumeplugins",
    // Without cgroups for pods, its resize code panics on a pod that is deleted by force.
    featureGates: { InPlacePodVerticalScaling: false },
    imageGCHighThresholdPercent: 100,
    evictionHard: { "memory.available": "1Mi" },
  };
  node.write("/run/kubelet.json", JSON.stringify(config));
  node.write(`${MANIFESTS}/.keep`, "");
  const launch = () => node.start(["kubelet", "--config", "/run/kubelet.json", "--node-ip", address, ...flags]);
  let daemon = launch();
  async function stop() {
    node.signal(daemon, "SIGTERM");
    await daemon.exited;
  }
  const apply = (name, spec) =>
    node.write(
      `${MANIFESTS}/${name}.json`,
      JSON.stringify({ apiVersion: "v1", kind: "Pod", metadata: { name }, spec }),
    );

  return {
    apply,
    applyWeb(name, hostPort) {
      const web = {
        name: "web",
        image: BUSYBOX,
        imagePullPolicy: "Never",
        command: webServer(name),
        ports: [{ containerPort: 80, hostPort }],
      };
      apply(name, { terminationGracePeriodSeconds: 1, containers: [web] });
    },
    delete: (name) => node.remove(`${MANIFESTS}/${name}.json`),
    stop,
    start() {
      daemon = launch();
    },
    async restart() {
      await stop();
      daemon = launch();
    },
    log: () => daemon.output.stderr,
  };
}
