// What happens to a node that nobody meant to happen. Where one is left out, docs/design/promises.md lists that as a limit.
import { recordPath } from "./store.ts";
import { bootedKernel, copyOf, makeNetns, POOLS, startProcess } from "./world.ts";

const everyInterface = (world) => world.namespaces.flatMap(({ interfaces }) => interfaces);
const copyOfTables = ({ ipv4, ipv6 }) => ({ ipv4: copyOf(ipv4), ipv6: copyOf(ipv6) });

/** `pod` is undefined if its slot is empty, and `isUp` if it has started and no call for it is under way. */
export const MISHAPS = {
  record(world, { pod }) {
    for (const iface of pod?.netns.interfaces.filter(({ isRenumbered }) => !isRenumbered) ?? []) {
      world.records.delete(recordPath(iface));
      Object.assign(iface, { isRecorded: false, isKnown: false, hasLostRecord: true });
    }
  },
  /** Not between host-local's write and the address's assignment, since the next lease would then fit that pod. */
  lease(world, { address }) {
    const lost = POOLS.net[address];
    const isAboutToGetIt = ({ addresses, assignedAt }) => addresses.includes(lost) && assignedAt === undefined;
    if (everyInterface(world).some(isAboutToGetIt)) return;
    for (const lease of world.leases.values())
      if (lease.network === "net" && lease.address.at(-1) === lost.at(-1)) world.leases.delete(lease.address);
    for (const iface of everyInterface(world)) if (iface.addresses.includes(lost)) iface.hasLease = false;
  },
  /** As Nomad's allocations between task restarts. Without a mount, only a veth shows that it is still there. */
  idle(world, { pod, isUp }) {
    const canBeSeen = pod?.netns.mount || pod?.netns.interfaces.every(({ link }) => link);
    if (isUp && canBeSeen && !pod.isGuest && world.runtimes[pod.runtime]?.listed.get(pod.id) !== "stopped")
      pod.netns.pids = [];
  },
  /** Not while a sweep is under way, which may have scanned the processes before this pod had one. */
  unmount(_, { pod, isUp, isIdle }) {
    if (!isUp || !isIdle || (pod.netns.pids.length === 0 && !pod.netns.interfaces.every(({ link }) => link))) return;
    // Once renumbered, such a pod is known only by the path in its cached result.
    if (pod.netns.interfaces.some(({ isRenumbered, isKnown }) => isRenumbered && !isKnown)) return;
    pod.netns.mount = undefined;
  },
  /** A pod that swaps its address for another is known by its record, or by its cached result. */
  renumber(world, { pod, isUp }) {
    const [iface] = isUp ? pod.netns.interfaces : [];
    const isCached =
      iface && world.cache.get(`${iface.id} ${iface.ifname}`)?.sandboxPath === pod.netns.mount && pod.netns.mount;
    if (iface && ((iface.isKnown && !iface.hasLostRecord) || isCached))
      Object.assign(iface, { shown: ["10.9.9.9"], isRenumbered: true });
  },
  /** The pause process dies, and a container in the sandbox serves on. */
  notready(world, { pod, isUp }) {
    if (isUp && pod.netns.pids.length > 0 && pod.runtime !== "docker")
      world.runtimes[pod.runtime]?.listed.set(pod.id, "stopped");
  },
  stranger: (world) => startProcess(world, makeNetns(world)),
  host(world, { address }) {
    const taken = POOLS.net[address];
    if (!everyInterface(world).some(({ addresses }) => addresses.includes(taken))) world.hostAddresses = [taken];
  },
  flush(world) {
    world.tables = bootedKernel().tables;
    for (const iface of everyInterface(world))
      Object.assign(iface, { mayLackRules: true, wasFlushed: true, hasHadRulesSince: Number.NaN });
  },
  save(world) {
    world.saved = copyOfTables(world.tables);
  },
  reboot(world) {
    const saved = world.saved ?? world.tables;
    Object.assign(world, bootedKernel(), { boot: world.boot + 1, tables: copyOfTables(saved) });
  },
  /** A runtime that restarts gives up the sandboxes that it was starting, so here it is starting none. */
  restart(world, { slot }) {
    const name = world.climate.runtimes[slot % 2];
    const isStarting = [...world.pods.values()].some(({ runtime, startingSince }) => runtime === name && startingSince);
    if (world.runtimes[name] && !isStarting) world.runtimes[name].pid++;
  },
};
