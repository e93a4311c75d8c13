// The container runtimes and the plugins before us. They call the product's real ADD, DEL and CHECK.

import { failsTheCall } from "../../src/cni/protocol.ts";
import { add } from "../../src/plugin/add.ts";
import { check } from "../../src/plugin/check.ts";
import { del } from "../../src/plugin/del.ts";

import { mapPort, unmapPort } from "./elements.ts";
import { simulatedEnv } from "./env.ts";
import { watchPort, wordOn } from "./invariants.ts";
import { recordPath } from "./store.ts";
import {
  BRIDGE,
  ipv6For,
  isAt,
  liveInterfaces,
  makeNetns,
  POOLS,
  portmapDel,
  portmapWrites,
  startProcess,
} from "./world.ts";

/**
 * containerd and CRI-O mount the namespace, never use an ID twice, and list a sandbox once it has started. Docker starts
 * a process first, and lists it from then on. podman mounts the namespace, and is never asked. Both restart IDs.
 */
export const RUNTIMES = ["containerd", "crio", "docker", "podman"];
const isCri = (runtime) => runtime === "containerd" || runtime === "crio";

const cidrsOf = ({ addresses }) => addresses.map((address) => `${address}/24`);
const mappingsOf = ({ port }) => (port ? [{ protocol: "tcp", hostPort: port, containerPort: 80 }] : []);
const keyOf = ({ id, ifname }) => `${id} ${ifname}`;

export function runtimesOf(world) {
  const { climate } = world;

  /** With `diesAfter`, the call ends so many steps after it has turned to the queue, as at its watchdog. */
  async function call(outerPause, verb, pod, iface, { fault, late, givesUp, diesAfter, ...overrides } = {}) {
    const { id, ifname, network } = iface;
    const death = Promise.withResolvers();
    function pause(reason) {
      if (!session.queue.isOpen() || !(diesAfter-- <= 0)) return outerPause(reason);
      session.queue.die();
      world.needsSweep = true;
      death.resolve("died");
      return new Promise(() => undefined);
    }
    const session = {
      ...simulatedEnv(world, pause, { kind: "call", fault, late, givesUp, runtime: pod.runtime }),
      network,

      call: {
        verb,
        id,
        ifname,
        network,
        netns: pod.netns.path,
        criSandbox: pod.runtime !== "podman",
        mappings: mappingsOf(iface),
        result: { cidrs: cidrsOf(iface), hostLink: iface.link?.name },
        ...overrides,
      },
    };
    const checkPort = verb === "ADD" && watchPort(world, iface);
    const end = await Promise.race([{ ADD: add, DEL: del, CHECK: check }[verb](session), death.promise]);
    if (checkPort && end !== "died") checkPort(session.failures);
    return session.failures;
  }

  /** One plugin's run. Between two plugins no process shows that an ADD is under way. */
  async function plugin(pause, { id, netns }, writes) {
    const running = { id, inode: netns.inode };
    world.runningAdds.add(running);
    let succeeded = true;
    for (const write of writes) {
      await pause();
      succeeded &&= write();
    }
    world.runningAdds.delete(running);
    await pause();
    return succeeded;
  }

  function releaseLeases({ id, ifname }) {
    for (const lease of world.leases.values())
      if (lease.id === id && lease.ifname === ifname) world.leases.delete(lease.address);
  }

  /** host-local goes by its files alone, so a lease that was lost lets it give an address out twice. */
  function allocate(iface, choice) {
    const { id, ifname, network } = iface;
    const inUse = [
      ...world.hostAddresses,
      ...world.namespaces.flatMap(({ interfaces }) => interfaces.flatMap(({ addresses }) => addresses)),
    ];
    const isOwn = (address) => liveInterfaces(world).some((each) => each.id === id && each.addresses.includes(address));
    const isTaken = (address) =>
      world.leases.has(address) ||
      isOwn(address) ||
      ((!climate.hostLocal || !climate.duplicates) && inUse.includes(address));
    const address = [...POOLS[network].slice(choice), ...POOLS[network]].find(
      (each) => !isTaken(each) && !world.leases.has(ipv6For(each)),
    );
    if (!address) return false;
    iface.addresses = climate.dualStack && network === "net" ? [address, ipv6For(address)] : [address];
    Object.assign(iface, {
      addressedAt: world.tick,
      hasLease: climate.hostLocal || network === "fast",
      mayLackRules: true,
    });
    for (const each of iface.hasLease ? iface.addresses : []) {
      world.leases.set(each, { network, address: each, id, ifname, writtenMs: world.wallMs });
    }
    return true;
  }

  async function attach(pause, pod, shape, { address, unrecorded, uncached, fault, late, givesUp, diesAfter }) {
    const iface = { id: pod.id, addresses: [], shown: [], ranSince: world.tick, ...shape };
    world.everAttached.push(iface);
    releaseLeases(iface);
    const main = [
      () => {
        // Calico names a link after its pod, so a successor's has the same name.
        const name = climate.main === "routed" ? `cali${pod.slot}${iface.ifname}` : `veth${world.tick}`;
        if (world.namespaces.some(({ interfaces }) => interfaces.some(({ link }) => link?.name === name))) return false;
        const master = climate.main === "bridge" ? BRIDGE.index : undefined;
        if (iface.kind === "veth")
          iface.link = { name, index: world.nextIndex++, kind: "veth", master, peerNetnsId: pod.netns.cookie };
        return pod.netns.interfaces.push(iface);
      },
      () => allocate(iface, address),
      () => Object.assign(iface, { shown: iface.kind === "dpdk" ? [] : iface.addresses, assignedAt: world.uptime }),
    ];
    if (!(await plugin(pause, pod, main)) || !(await plugin(pause, pod, portmapWrites(world, iface)))) {
      pod.netns.interfaces = pod.netns.interfaces.filter((other) => other !== iface);
      return false;
    }
    Object.assign(iface, { mayLackRules: iface.wasFlushed, hasHadRulesSince: world.tick });
    if (!unrecorded) await call(pause, "ADD", pod, iface, { fault, late, givesUp, diesAfter });
    // An address that is on no interface is known by its container, of which something else must then be on disk.
    const needsCache = climate.second === "dpdk" && (!climate.hostLocal || climate.mishaps.includes("lease"));
    if (needsCache || (climate.caches && !uncached)) {
      const { id, ifname, network, link } = iface;
      const result = {
        cidrs: cidrsOf(iface),
        mappings: mappingsOf(iface),
        hostLink: link?.name,
        sandboxPath: pod.netns.path,
      };
      world.cache.set(keyOf(iface), {
        id,
        ifname,
        network,
        criSandbox: pod.runtime !== "podman",
        ...result,
        writtenMs: world.wallMs,
      });
    }
    Object.assign(iface, { addedAt: world.tick, isRecorded: !unrecorded, isKnown: !unrecorded && fault !== "blind" });
    return true;
  }

  async function detach(pause, pod, iface, { unrecorded, withMappings, fault, late, givesUp, diesAfter }) {
    iface.isLeaving = true;
    const isRecorded = !unrecorded && world.records.has(recordPath(iface));
    const outcome =
      !unrecorded &&
      (await call(pause, "DEL", pod, iface, {
        fault,
        late,
        givesUp,
        diesAfter,
        ...(!withMappings && { mappings: [] }),
      }));
    // Without mappings portmap removes nothing, so rules that the DEL says it has left are not the fault of a repair.
    const hasLeftRules = !withMappings && outcome.warnings?.some(({ code }) => code === "rules-left");
    await pause();
    if (withMappings && iface.port) portmapDel(world, iface);
    await pause();
    releaseLeases(iface);
    world.cache.delete(keyOf(iface));
    pod.netns.interfaces = pod.netns.interfaces.filter((other) => other !== iface);
    Object.assign(iface, { knownDeadAt: world.tick, hadRecordedDel: isRecorded && !hasLeftRules });
  }

  function destroy(netns) {
    world.namespaces = world.namespaces.filter((other) => other !== netns);
    for (const pod of world.pods.values()) if (pod.netns === netns) world.pods.delete(pod.slot);
    for (const iface of netns.interfaces) iface.knownDeadAt ??= world.tick;
    world.publications.delete(netns.id);
    if (netns.id) world.runtimes[netns.runtime]?.listed.delete(netns.id);
  }

  /** The sandbox's process starts, and a guest takes its addresses off the interfaces. */
  function run(pod) {
    if (pod.netns.pids.length === 0) for (const iface of pod.netns.interfaces) iface.ranSince = world.tick;
    startProcess(world, pod.netns);
    world.runtimes[pod.runtime]?.listed.set(pod.id, "running");
    if (pod.isGuest) for (const iface of pod.netns.interfaces) iface.shown = [];
    pod.startingSince = undefined;
  }

  return {
    destroy,
    run,

    async start(pause, action) {
      const { slot, guest, slow } = action;
      const runtime = climate.runtimes[slot % 2];
      const id = `${"abc"[slot].repeat(12)}${isCri(runtime) ? world.tick : ""}`;
      for (const earlier of world.namespaces.filter((netns) => netns.id === id)) destroy(earlier);
      const netns = Object.assign(makeNetns(world, runtime === "docker" ? undefined : `/run/netns/${world.tick}`), {
        id,
        runtime,
      });
      const pod = { slot, id, runtime, netns, isGuest: guest && climate.guests, startingSince: world.uptime };
      if (runtime === "docker") run({ ...pod, isGuest: false });
      netns.path = netns.mount ?? `/proc/${netns.pids[0]}/ns/net`;
      world.pods.set(slot, pod);

      const kind = climate.main === "macvlan" ? "macvlan" : "veth";
      const port = climate.sharesRules ? undefined : slot === 2 ? 81 : 80;
      if (!(await attach(pause, pod, { ifname: "eth0", network: "net", kind, port }, action))) return destroy(netns);
      const isHealthy = !(action.unrecorded || action.fault || action.givesUp) && action.diesAfter === undefined;
      if (climate.sharesRules && !(await mapPort(world, pause, pod, action, isHealthy))) {
        await detach(pause, pod, netns.interfaces[0], action);
        return destroy(netns);
      }
      const second = {
        dpdk: { network: "fast", kind: "dpdk" },
        macvlan: { network: "fast", kind: "macvlan" },
        same: { network: "net", kind, port: 82 },
      }[climate.second];
      if (second && action.second)
        await attach(
          pause,
          pod,
          { ifname: "net1", ...second },
          { ...action, unrecorded: action.unrecorded || action.address === 0 },
        );
      if (!slow) run(pod);
    },

    async end(pause, action) {
      const pod = world.pods.get(action.slot);
      const { netns } = pod;
      const [first, second] = netns.interfaces;
      const listed = world.runtimes[pod.runtime]?.listed;
      if (action.how === "second interface")
        return second && detach(pause, pod, second, { ...action, withMappings: false });
      if ((action.how === "stopped" || action.how === "forgotten") && isCri(pod.runtime)) {
        world.pods.delete(pod.slot);
        netns.pids = [];
        for (const iface of netns.interfaces) iface.knownDeadAt = world.tick;
        return action.how === "stopped" ? listed.set(pod.id, "stopped") : listed.delete(pod.id);
      }
      if (action.how === "clean" || action.how === "paused") {
        unmapPort(world, pod);
        for (const iface of netns.interfaces) iface.isLeaving = true;
        for (const iface of netns.interfaces.toReversed()) await detach(pause, pod, iface, action);
        if (action.repeated && first && !action.unrecorded) await call(pause, "DEL", pod, first, { result: undefined });
      }
      // cri-dockerd sends the DEL while the pause process runs, and may never stop it.
      netns.mayLinger =
        action.how === "paused" && climate.second === "none" && first?.link && first.isKnown && !first.hasLostRecord;
      if (action.how === "paused") return world.pods.delete(pod.slot);
      destroy(netns);
      if (action.how === "wrong ID" && first)
        await call(pause, "DEL", pod, first, { ...action, id: "other", netns: "", result: undefined });
    },

    async check(pause, action) {
      const pod = world.pods.get(action.slot);
      for (const iface of isAt(pod.netns, pod.netns.path) ? pod.netns.interfaces : []) {
        // A forced gc is about an ID, so it has also covered a life that we did not see begin.
        iface.mayLackRules ||= wordOn(world, "forced", iface.id) !== undefined;
        await call(pause, "CHECK", pod, iface, { fault: action.fault, late: action.late }).catch((error) => {
          if (!failsTheCall(error)) throw error;
          if (!iface.mayLackRules) world.violations.push(`check: it failed ${iface.id}, whose rules nobody took`);
        });
      }
    },
  };
}
