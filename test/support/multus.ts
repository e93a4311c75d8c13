// A stand-in for thick Multus's daemon, in cgroups as the kubelet makes them. The node needs `containers`.

import { existsSync } from "node:fs";

const IS_V1 = existsSync("/sys/fs/cgroup/memory");
const TOP = IS_V1 ? "/sys/fs/cgroup/memory" : "/sys/fs/cgroup";

/** Makes a cgroup below the node's own. Returns the words that run a program in it. */
export async function inCgroup(node, path) {
  await node.must(["mkdir", "-p", `${TOP}/${path}`]);
  const names = path.split("/");
  for (const depth of IS_V1 ? [] : names.keys())
    await node.must(["tee", [TOP, ...names.slice(0, depth), "cgroup.subtree_control"].join("/")], { input: "+memory" });
  return ["sh", "-c", 'echo $$ >"$0/cgroup.procs" && exec "$@"', `${TOP}/${path}`];
}

/** Returns what sets the limit of its "pod" or its "container". */
export async function startMultusDaemon(node) {
  const cgroups = { pod: "kubepods/multus", container: "kubepods/multus/daemon" };
  const script = "printf multus-daemon >/proc/$$/comm; echo; read -r _";
  await node.start([...(await inCgroup(node, cgroups.container)), "sh", "-c", script], { readsLines: true }).line();
  const file = IS_V1 ? "memory.limit_in_bytes" : "memory.max";
  return (which, mebibytes) => node.must(["tee", `${TOP}/${cgroups[which]}/${file}`], { input: `${mebibytes}M` });
}
