import { existsSync, readFileSync, statSync } from "node:fs";
import { networkInterfaces } from "node:os";
import { canonicalAddress } from "../cni/address.ts";
import { attempt, attemptAsync, tolerate } from "../host/attempt.ts";
import { readIfPresent } from "../host/files.ts";
import { outputOf, type Programs } from "../host/programs.ts";
import { isReachable, parseAddresses, parseLinkNames, parseNamespaceMounts } from "./proc-net.ts";
import { ENDED, namespaceOf, type ProcessScan, runningAdds, scanProcesses, seesNodeProcesses } from "./processes.ts";
import { emptyNamespace, isOpaque, type Namespace, type View } from "./view.ts";

/** The kernel puts these in every namespace once their module is loaded. */
export const BUILT_IN_LINKS = /^(lo|tunl0|sit0|gre0|gretap0|erspan0|ip_vti0|ip6_vti0|ip6tnl0|ip6gre0)$/;

/** Every network namespace that has a process or a mount, with its addresses. */
export async function surveyNamespaces(programs: Programs, insideCniCall: boolean): Promise<View> {
  const scan = scanProcesses();
  const ours = namespaceOf("self");
  const hostPids = pidsIn(ours, scan);
  const blindSpots = [
    insideCniCall || seesNodeProcesses(hostPids) ? undefined : "this PID namespace does not show the node's processes",
    scan.partial,
  ];
  // Before the addresses: a plugin that has ended by now has given its pod the address.
  const adds = runningAdds(hostPids);

  const namespaces = new Map(scan.namespaces.map((namespace) => [namespace.inode, namespace]));
  const mounted = attempt(() => addMounts(namespaces));
  if (!mounted.ok) blindSpots.push(`the node's mounts cannot be read: ${mounted.why}`);

  const lookAt = async (namespace: Namespace) => {
    const read = await attemptAsync(() => (namespace.inode === ours ? lookAtOurs() : lookInside(programs, namespace)));
    if (!read.ok) blindSpots.push(`namespace ${namespace.mounts[0] ?? namespace.inode} cannot be read: ${read.why}`);
    else if (read.value) Object.assign(namespace, read.value);
    else namespaces.delete(namespace.inode);
  };
  for (const namespace of namespaces.values()) await lookAt(namespace);

  // An interface without an address makes the view partial, but most are only in the middle of an ADD. By the second
  // reading such a one has its address, or its plugin was seen running.
  const bare = [...namespaces.values()].filter(isOpaque);
  if (bare.length > 0) adds.push(...runningAdds(pidsIn(ours, scanProcesses())));
  for (const namespace of bare) await lookAt(namespace);
  return { namespaces: [...namespaces.values()], runningAdds: adds, partial: blindSpots.find(Boolean) };
}

const pidsIn = (inode: number, { namespaces }: ProcessScan) =>
  namespaces.find((namespace) => namespace.inode === inode)?.pids ?? [];

/** From every mount namespace, not only ours: we may run in a container, and a runtime may keep its mounts private. */
function addMounts(namespaces: Map<number, Namespace>): void {
  const pids = [...namespaces.values()].flatMap((namespace) => namespace.pids).sort((a, b) => a - b);
  const seen = new Set<number>();
  for (const pid of [...pids, "self" as const]) {
    const mountNamespace = attempt(() => namespaceOf(pid, "mnt"));
    if (mountNamespace.ok && seen.has(mountNamespace.value) && pid !== "self") continue;
    const mountinfo = tolerate(ENDED, () => readFileSync(`/proc/${pid}/mountinfo`, "utf8"));
    if (mountinfo === undefined) continue;
    if (mountNamespace.ok) seen.add(mountNamespace.value);
    for (const { inode, path } of parseNamespaceMounts(mountinfo)) {
      const namespace = namespaces.get(inode) ?? emptyNamespace(inode);
      namespaces.set(inode, namespace);
      if (!namespace.mounts.includes(path)) namespace.mounts.push(path);
      namespace.doors.push(`/proc/${pid === "self" ? process.pid : pid}/root${path}`);
    }
  }
}

type Contents = Pick<Namespace, "addresses" | "linked"> & Partial<Pick<Namespace, "pids">>;

/** Not from `fib_trie`, which on a host may hold a full routing table. */
async function lookAtOurs(): Promise<Contents> {
  const addresses = Object.values(networkInterfaces()).flatMap((entries) => entries ?? []);
  return {
    addresses: addresses.flatMap(({ address }) => canonicalAddress(address) ?? []).filter(isReachable),
    linked: false,
  };
}

/** Undefined if the namespace has gone since it was listed. */
async function lookInside(programs: Programs, namespace: Namespace): Promise<Contents | undefined> {
  for (const pid of namespace.pids) {
    const text = tolerate(ENDED, () => {
      const net = `/proc/${pid}/net`;
      const read = ["fib_trie", "dev"].map((file) => readFileSync(`${net}/${file}`, "utf8")).join("");
      const ipv6 = readIfPresent(`${net}/if_inet6`) ?? "";
      return namespaceOf(pid) === namespace.inode ? read + ipv6 : undefined;
    });
    if (text !== undefined) return contentsOf(text);
  }
  const text = await runInside(programs, { ...namespace, pids: [] }, ["cat", ...netFiles()]);
  return text === undefined ? undefined : { ...contentsOf(text), pids: [] };
}

const netFiles = () =>
  ["fib_trie", "dev", "if_inet6"].map((file) => `/proc/self/net/${file}`).filter((path) => existsSync(path));

function contentsOf(text: string): Contents {
  return { addresses: parseAddresses(text), linked: parseLinkNames(text).some((name) => !BUILT_IN_LINKS.test(name)) };
}

/** The output of a command run in the namespace, or undefined if every way into it has gone. */
export async function runInside(
  programs: Programs,
  namespace: Namespace,
  command: string[],
): Promise<string | undefined> {
  let failure: string | undefined;
  for (const door of [...namespace.pids.slice(0, 3).map((pid) => `/proc/${pid}/ns/net`), ...namespace.doors]) {
    const leadsThere = () => attempt(() => tolerate(ENDED, () => statSync(door).ino) === namespace.inode);
    const before = leadsThere();
    if (!before.ok) failure = before.why;
    if (!before.ok || !before.value) continue;
    const output = await attemptAsync(() => outputOf(programs, "nsenter", [`--net=${door}`, ...command]));
    const after = leadsThere();
    if (after.ok && !after.value) continue;
    if (!output.ok) throw new Error(output.why);
    return output.value;
  }
  if (failure) throw new Error(failure);
  return undefined;
}
