// The bystander test's adapter for a Kubernetes cluster with one worker.

import { request } from "node:http";
import { json } from "node:stream/consumers";
import { useCluster } from "../cluster.ts";
import { BUSYBOX } from "../image.ts";
import { mappingOf } from "../pods.ts";
import { eventually, sleep } from "../processes.ts";
import { loseDel } from "./firewall.ts";
import { SERVER_MOUNTS, serverCommand } from "./workload.ts";

const PROXY_SOCKET = "/run/api.sock";

/** The kubelet retries a failed ADD or DEL, and tells of it only in these Events. */
const SANDBOX_FAILURES = ["FailedCreatePodSandBox", "FailedKillPod"];

/** A client for the default namespace. Starting kubectl for each request would cost more than the request's work. */
async function connectApi({ node, kubeconfig }) {
  node.start(["kubectl", "--kubeconfig", kubeconfig, "proxy", `--unix-socket=${PROXY_SOCKET}`]);
  async function api(method, path, body) {
    const target = { socketPath: node.path(PROXY_SOCKET), method, path: `/api/v1/namespaces/default/${path}` };
    const response = await new Promise((resolve, reject) =>
      request(target, resolve).on("error", reject).end(JSON.stringify(body)),
    );
    const reply = await json(response);
    if (response.statusCode === 404 && method === "GET") return undefined;
    if (response.statusCode >= 300) throw new Error(`${method} ${path}: ${reply.message}`);
    return reply;
  }
  await eventually("pods have a service account", () => api("GET", "serviceaccounts/default"), 120);
  return api;
}

function manifestOf({ name, ports }, nodeName) {
  const server = {
    name: "server",
    image: BUSYBOX,
    imagePullPolicy: "Never",
    command: serverCommand(name),
    ports: ports.map(mappingOf).map((port) => ({ ...port, protocol: port.protocol.toUpperCase() })),
    volumeMounts: SERVER_MOUNTS.map((path) => ({ name: path.slice(1), mountPath: path, readOnly: true })),
  };
  const spec = {
    nodeName,
    // Or the kubelet would start a killed container again, after a back-off of its own.
    restartPolicy: "Never",
    automountServiceAccountToken: false,
    containers: [server],
    volumes: SERVER_MOUNTS.map((path) => ({ name: path.slice(1), hostPath: { path } })),
  };
  return { metadata: { name }, spec };
}

export async function kubernetes({ installed }) {
  const cluster = await useCluster({ modes: ["iptables"], installed, bridge: { ipMasq: true } });
  const [node] = cluster.workers;
  const { containerd, kubelet } = node;
  const api = await connectApi(cluster);

  /** Resolves with the Pod once it is in that phase. "Gone" stands for no Pod. */
  async function untilPhase({ name }, phase) {
    const current = await eventually(
      `${name} is ${phase}`,
      async () => {
        await sleep(150);
        const pod = (await api("GET", `pods/${name}`)) ?? { status: { phase: "Gone" } };
        if (pod.status.phase !== phase) throw new Error(JSON.stringify(pod.status));
        return pod;
      },
      90,
    );
    const { items } = await api(
      "GET",
      `events?resourceVersion=0&fieldSelector=type=Warning,involvedObject.name=${name}`,
    );
    const failure = items.find(({ reason }) => SANDBOX_FAILURES.includes(reason));
    if (failure) throw new Error(`${failure.reason}: ${failure.message}`);
    return current;
  }

  async function run(container) {
    await api("POST", "pods", manifestOf(container, node.name));
    const { status } = await untilPhase(container, "Running");
    const { id } = (await containerd.list()).find(
      ({ pod, stateName }) => pod.name === container.name && stateName === "READY",
    );
    container.pod = { id, container: status.containerStatuses[0].containerID.replace("containerd://", "") };
  }
  async function remove(container) {
    await api("DELETE", `pods/${container.name}`);
    await untilPhase(container, "Gone");
  }
  async function replace(container) {
    await remove(container);
    await run(container);
  }
  async function killTask(container, task) {
    await containerd.ctr("tasks", "kill", "--signal", "SIGKILL", task);
    await eventually("the kubelet has noticed", async () => {
      await sleep(150);
      return (await api("GET", `pods/${container.name}`)).status.phase !== "Running";
    });
  }

  const operations = {
    run,
    kill: (container) => killTask(container, container.pod.container),
    start: replace,
    restart: replace,
    remove,
    pause: ({ pod }) => containerd.pause(pod),
    unpause: ({ pod }) => containerd.ctr("tasks", "resume", pod.container),
    crash: (container) => killTask(container, container.pod.id),
    leak(container) {
      loseDel(node, container.pod.id);
      return remove(container);
    },
  };
  async function restartDaemon() {
    await containerd.stop();
    await containerd.start();
    await Promise.all([kubelet.restart(), node.restartProxy()]);
  }
  return { node, operations, restartDaemon };
}
