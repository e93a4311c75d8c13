// A real dockerd: by itself, or under Kubernetes.

import { symlinkSync } from "node:fs";
import { join } from "node:path";
import { SERVER_MOUNTS, serverCommand } from "./bystander/workload.ts";
import { useNode } from "./fixture.ts";
import { BUSYBOX, busyboxImage, webServer } from "./image.ts";
import { CONFLIST } from "./node.ts";
import { suiteRoot, wrapperOf } from "./suites.ts";

/** Debian 12's 20.10 is on the PATH already. */
const FROM_SID = ["bin/docker", "bin/containerd", "bin/containerd-shim-runc-v2", "sbin/dockerd", "sbin/docker-proxy"];

const SYSTEMCTL = `[[ $2 = docker ]] || exec $real "$@"
  if [[ $1 != start ]]; then
    rm -f /run/docker.wanted; pid=$(</run/docker.child); kill -\${SIGNAL:-TERM} $pid
    while [[ -e /proc/$pid ]]; do sleep .05; done
  fi
  if [[ $1 != stop ]]; then touch /run/docker.wanted; timeout 60 sh -c 'until docker version; do sleep .05; done' &>/dev/null; fi`;

/** `settings` are those of daemon.json. A stand-in for systemctl starts and stops it, with $SIGNAL if that is set. */
export async function startDockerd(node, { version = "20.10", settings = {} } = {}) {
  for (const path of version === "28" ? FROM_SID : [])
    symlinkSync(join(suiteRoot("sid-docker"), "usr", path), node.path(`/run/shims/${path.split("/")[1]}`));
  const limits = { "default-ulimits": { nofile: { Name: "nofile", Soft: 1024, Hard: 1024 } } };
  const storage = { "storage-driver": "overlay2", "exec-opts": ["native.cgroupdriver=cgroupfs"] };
  node.write("/run/daemon.json", JSON.stringify({ group: "root", ...limits, ...storage, ...settings }));
  // `ip6tables-legacy -C` of iptables 1.8.9 finds rules that are not there, and dockerd then does not write them.
  if (version === "28" && (await node.must(["ip6tables", "--version"])).includes("legacy"))
    node.write("/run/dockerd-bin/ip6tables", wrapperOf("sid-docker", "xtables-legacy-multi ip6tables"), 0o755);
  const launch =
    "rm -f /run/docker.pid; PATH=/run/dockerd-bin:$PATH dockerd --config-file=/run/daemon.json & echo $! >/run/docker.child; wait";
  node.start([
    "bash",
    "-c",
    `while sleep .05; do [[ ! -e /run/docker.wanted ]] || { ${launch}; } &>>/run/dockerd.log; done & cat`,
  ]);
  node.shim("systemctl", SYSTEMCTL);
  await node.must(["systemctl", "start", "docker"]);
  const docker = async (...args) => (await node.must(["docker", ...args])).trim();
  await docker("load", "--input", await busyboxImage(node));

  /** The arguments for a container that answers with its name on TCP 80 and UDP 53. */
  const runArgs = (name, ports, ...flags) => [
    ...["run", "--detach", `--name=${name}`, ...ports.map((port) => `--publish=${port}`), ...flags],
    ...SERVER_MOUNTS.map((path) => `--volume=${path}:${path}:ro`),
    ...[BUSYBOX, ...serverCommand(name)],
  ];
  const run = (...args) => docker(...runArgs(...args));
  const addressesOf = async (name) =>
    (
      await docker(
        "inspect",
        "--format={{range .NetworkSettings.Networks}}{{.IPAddress}} {{.GlobalIPv6Address}} {{end}}",
        name,
      )
    ).split(/ +/);

  /** Removes the container, and loads its DNAT rules again, as a restore of saved rules does. */
  async function leak(name, meanwhile) {
    const addresses = await addressesOf(name);
    const isOwn = (line) =>
      line.startsWith("-A DOCKER ") && addresses.includes(/--to-destination \[?(.*?)\]?:\d+$/.exec(line)?.[1]);
    const rules = (await node.rules()).split("\n").filter(isOwn);
    await docker("rm", "--force", name);
    await meanwhile?.();
    for (const [program, lines] of Map.groupBy(rules, (line) => (line.includes("[") ? "ip6tables" : "iptables")))
      await node.must([`${program}-restore`, "--noflush", "--wait"], { input: `*nat\n${lines.join("\n")}\nCOMMIT\n` });
    return addresses[0];
  }

  /** Its proxies hang, and so miss the signal that ends them with dockerd. Returns their PIDs. */
  async function leaveProxies(name) {
    const pids = (await node.must(["pgrep", "-x", "docker-proxy"])).trim().split("\n");
    await node.must(["kill", "-STOP", ...pids]);
    await node.must(["systemctl", "restart", "docker"], { env: { SIGNAL: "KILL" } });
    await docker("rm", "--force", name);
    return pids;
  }
  return { docker, run, runArgs, addressesOf, leak, leaveProxies };
}

/** A host with Docker and without CNI. */
export async function useDockerHost({ iptables, ...options } = {}) {
  const node = await useNode({ containers: true, installed: false, iptables });
  node.remove(CONFLIST);
  return { node, ...(await startDockerd(node, options)) };
}

/** cri-dockerd is not packaged, so its part is played here: a pause container, then CNI by PID. */
export async function startDocker(node) {
  const settings = { iptables: false, ip6tables: false, "ip-forward": false, "ip-masq": false, bip: "172.31.0.1/24" };
  const { docker } = await startDockerd(node, { settings });

  async function pause(name, mode = "none") {
    const labels = [
      "io.kubernetes.docker.type=podsandbox",
      `io.kubernetes.pod.name=${name}`,
      "io.kubernetes.pod.namespace=default",
    ];
    const flags = [`--network=${mode}`, ...labels.map((label) => `--label=${label}`)];
    const id = await docker("run", "--detach", ...flags, BUSYBOX, ...webServer(name));
    return { name, id, netns: `/proc/${await docker("inspect", "--format={{.State.Pid}}", id)}/ns/net` };
  }
  return {
    docker,
    pause,
    async runPod(name, ports, call) {
      const pod = { ...(await pause(name)), ports };
      await node.cni("ADD", pod, call);
      return pod;
    },
  };
}
