// Plays the container runtime: makes pods' namespaces and processes, and calls the real plugins as libcni does.
import { createHash, randomBytes } from "node:crypto";
import { join } from "node:path";
import { BUN, SUPPORT } from "./paths.ts";
import { eventually } from "./processes.ts";

export const newId = () => randomBytes(32).toString("hex");

export const chainOf = ({ id, network = "cbr0" }) =>
  `CNI-DN-${createHash("sha512")
    .update(network + id)
    .digest("hex")
    .slice(0, 21)}`;

/** `bridge`, `portmap` and `ledger` add keys to those entries. */
export function conflistWith({
  name = "cbr0",
  cniVersion = "1.0.0",
  dualStack,
  installed = true,
  subnet = "10.42.0.0/20",
  ...keys
} = {}) {
  const capabilities = { portMappings: true };
  const ipam = {
    type: "host-local",
    ranges: [[{ subnet }], ...(dualStack ? [[{ subnet: "fd00:42::/64" }]] : [])],
    routes: [{ dst: "0.0.0.0/0" }, ...(dualStack ? [{ dst: "::/0" }] : [])],
  };
  const plugins = [
    { type: "bridge", bridge: "cni0", isGateway: true, ipam, ...keys.bridge },
    { type: "portmap", capabilities, ...keys.portmap },
    ...(installed ? [{ type: "ledger", capabilities, ...keys.ledger }] : []),
  ];
  return { cniVersion, name, plugins };
}

/** `80`, `"8080:80"`, `"53/udp"` or `"192.0.2.1@80"`. */
export function mappingOf(spec) {
  const [, hostIP, hostPort, containerPort, protocol = "tcp"] = /^(?:(.+)@)?(\d+)(?::(\d+))?(?:\/(\w+))?$/.exec(spec);
  return { hostPort: Number(hostPort), containerPort: Number(containerPort ?? hostPort), protocol, hostIP };
}

/** The command of a server that answers with `name`, and prints its PID once it listens. */
export const serverNamed = (name) => [BUN, join(SUPPORT, "pod-server.mjs"), name];

export function podActions(node) {
  /** One plugin's call. Anything of the pod's can be overridden in `call`. */
  function callFor(verb, pod, type, call = {}) {
    const { id, netns, ifname = "eth0", ports, name, ip, result, conflist = node.conflist } = { ...pod, ...call };
    const entry = conflist.plugins.find((plugin) => plugin.type === type);
    const portMappings = "mappings" in call ? call.mappings : ports.map(mappingOf);
    const hasResult = verb !== "DEL" || !conflist.cniVersion.startsWith("0.3");
    const config = {
      ...entry,
      name: conflist.name,
      cniVersion: conflist.cniVersion,
      prevResult: hasResult ? result : undefined,
      runtimeConfig: entry.capabilities?.portMappings ? { portMappings } : undefined,
    };
    const labels = `K8S_POD_NAMESPACE=default;K8S_POD_NAME=${name};K8S_POD_INFRA_CONTAINER_ID=${id};K8S_POD_UID=${pod.uid ?? ""}`;
    const env = {
      CNI_COMMAND: verb,
      CNI_CONTAINERID: id,
      CNI_NETNS: netns,
      CNI_IFNAME: ifname,
      CNI_PATH: "/opt/cni/bin",
      CNI_ARGS: `IgnoreUnknown=1;${labels}${ip ? `;IP=${ip}` : ""}`,
      ...call.env,
    };
    return { command: [`/opt/cni/bin/${type}`], env, input: JSON.stringify(config) };
  }

  function plugin(verb, pod, type, call) {
    const { command, ...options } = callFor(verb, pod, type, call);
    return node.run(command, options);
  }

  /** The whole conflist, or `only` or all but (`skip`) some of its plugins. Throws if one fails. Returns ledger's stderr. */
  async function cni(verb, pod, { only, skip = [], ...call } = {}) {
    const types = (call.conflist ?? node.conflist).plugins.map(({ type }) => type);
    let complaints = "";
    if (verb === "ADD" && !only) pod.result = undefined;
    for (const type of (verb === "DEL" ? types.reverse() : types).filter(
      (each) => (only ?? [each]).includes(each) && !skip.includes(each),
    )) {
      const { status, stdout, stderr } = await plugin(verb, pod, type, call);
      if (status !== 0) throw new Error(`${type}'s ${verb} failed with ${status}: ${stdout}${stderr}`);
      if (type === "ledger") complaints = stderr;
      if (verb !== "ADD") continue;
      pod.result = JSON.parse(stdout);
      pod.address = pod.result.ips[0].address.split("/")[0];
      pod.link = pod.result.interfaces.findLast(({ sandbox }) => !sandbox)?.name;
      pod.network = (call.conflist ?? node.conflist).name;
    }
    return complaints;
  }

  /** `idle` runs a bare process in place of the server. */
  async function serve(pod, { idle } = {}) {
    const workload = idle ? ["sh", "-c", "echo $$; exec cat"] : serverNamed(pod.name);
    pod.process = node.start([...(pod.mount ? ["nsenter", `--net=${pod.netns}`] : ["unshare", "--net"]), ...workload], {
      readsLines: true,
    });
    pod.pid = Number(await pod.process.line());
    pod.netns ??= `/proc/${pod.pid}/ns/net`;
  }

  /** A sandbox before its ADD: a mounted namespace as containerd makes it, or (`byPid`) a process as Docker does. */
  async function sandbox(
    name,
    { id = newId(), ports = [], byPid, mount = `${name}-${randomBytes(3).toString("hex")}`, idle, ...rest } = {},
  ) {
    const pod = { name, id, ports, ...rest };
    if (byPid) await serve(pod, { idle });
    else {
      await node.must(["ip", "netns", "add", mount]);
      Object.assign(pod, { mount, netns: `/run/netns/${mount}` });
    }
    return pod;
  }

  /** A running pod. `recorded: false` makes one that is older than the install. */
  async function startPod(name, { recorded = true, conflist, ...options } = {}) {
    const pod = await sandbox(name, options);
    pod.complaints = await cni("ADD", pod, { skip: recorded ? [] : ["ledger"], ...(conflist && { conflist }) });
    if (!pod.process) await serve(pod, options);
    return pod;
  }

  async function stopProcess(pod) {
    pod.process?.child.stdin.end();
    await pod.process?.exited;
  }

  /** The pod dies, and no DEL comes. */
  async function kill(pod, { waits = true } = {}) {
    await stopProcess(pod);
    if (pod.mount) await node.must(["ip", "netns", "delete", pod.mount]);
    if (waits && pod.link)
      await eventually("its link is gone", async () => (await node.run(["ip", "link", "show", pod.link])).status);
  }

  async function deadPod(name, options) {
    const pod = await startPod(name, { idle: true, ...options });
    await kill(pod);
    return pod;
  }

  /** A crash has left its namespace mounted, so it is unsure for ever. */
  async function leakedPod(name, options) {
    const pod = await startPod(name, { idle: true, ...options });
    await stopProcess(pod);
    return pod;
  }

  /** The kernel gives `heir` the lowest free inode, usually `dead`'s. A test running beside this one may take it first. */
  async function giveInode(dead, heir) {
    const record = JSON.parse(node.read(node.recordFileOf(dead)));
    record.netns.inode = Number(await node.must(["stat", "-c", "%i", heir.netns]));
    node.write(node.recordFileOf(dead), JSON.stringify(record));
  }

  /** What libcni stores once the whole ADD has succeeded. */
  function cache(pod, { ifname = "eth0", conflist = node.conflist, result = pod.result } = {}) {
    const file = {
      kind: "cniCacheV1",
      containerId: pod.id,
      ifName: ifname,
      networkName: conflist.name,
      netns: pod.netns,
      result,
      config: Buffer.from(JSON.stringify(conflist)).toString("base64"),
      cniArgs: [["K8S_POD_NAME", pod.name]],
      capabilityArgs: { portMappings: pod.ports.map(mappingOf) },
    };
    node.write(`/var/lib/cni/results/${conflist.name}-${pod.id}-${ifname}`, JSON.stringify(file));
  }

  /** Makes a directory fail to list, as a link to itself does even for root. Returns the cure. */
  async function breakDirectory(path) {
    await node.must(["mkdir", "-p", path]);
    await node.must(["mv", path, `${path}.whole`]);
    await node.must(["ln", "-s", path, path]);
    return () => node.must(["sh", "-c", 'rm "$0" && mv "$0.whole" "$0"', path]);
  }

  const hasRules = async (pod) => (await node.rules()).includes(chainOf(pod));
  const leaseOf = (pod) => `/var/lib/cni/networks/${pod.network}/${pod.address}`;
  const inPod = (pod, command) => node.must(["nsenter", `--net=${pod.netns}`, ...command]);

  return {
    breakDirectory,
    cache,
    callFor,
    plugin,
    cni,
    serve,
    sandbox,
    startPod,
    stopProcess,
    kill,
    deadPod,
    giveInode,
    hasRules,
    leakedPod,
    leaseOf,
    inPod,
  };
}

/** For a call's options: the time that ledger has, in place of its 5 s. */
export const within = (seconds) => ({ env: { LEDGER_BUDGET_MS: `${seconds * 1000}` } });

/** For a DEL that names no pod of the node. */
export const stray = () => ({ id: newId(), name: "stray", netns: "", ports: [] });
