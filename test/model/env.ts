// What one run of the product sees. Before and after each look and each write, others may run.

import { chainFingerprint } from "../../src/cni/rule-names.ts";
import { DEFAULT_SETTINGS } from "../../src/cni/settings.ts";
import { Failure, FailureLog } from "../../src/host/failure.ts";
import { emptyNetns, INITIAL_PID_NAMESPACE } from "../../src/netns/netns.ts";
import { addressesOf } from "../../src/store/record.ts";
import { budgetOf } from "../../src/sweep/env.ts";
import {
  putBackCommands,
  removalCommands,
  reorderCommands,
  restoreOrderCommands,
} from "../../src/writers/iptables-commands.ts";
import { GRAMMAR, parseTable } from "../../src/writers/portmap/iptables.ts";
import { reachableForwards } from "../../src/writers/rules.ts";
import { elementsOf } from "./elements.ts";
import { watchWrites } from "./invariants.ts";
import { simulatedQueue } from "./queue.ts";
import { simulatedStore } from "./store.ts";
import { BRIDGE, copyOf, isAt, momentOf, portmapWrites, restore } from "./world.ts";

const CONFLIST = {
  name: "net",
  plugins: [{ type: "portmap", capabilities: { portMappings: true } }, { type: "ledger" }],
};
const COMMANDS = { putBack: putBackCommands, reorder: reorderCommands, restoreOrder: restoreOrderCommands };
const CNI = { chains: [{ ...CONFLIST, dropIns: [] }], invalid: [] };

/** `fault` is a source that fails, or `blind` for a PID namespace of its own. With `late`, only from its first write on. */
export function simulatedEnv(world, pause, { kind, fault, late, runtime, givesUp }) {
  const { climate } = world;
  const guard = watchWrites(world, kind, late ? undefined : fault, fault === "blind");
  const queue = simulatedQueue(world, pause, { givesUp });
  const elements = elementsOf(world, kind);
  let hasWritten = false;
  let readAt;
  const startedAt = world.uptime;
  function fails(source) {
    const strikes = fault === source && (hasWritten || !late || source === "blind" || source === "writing");
    if (strikes) world.lastFaultAt = world.tick;
    return strikes;
  }
  const isBlind = fails("blind");
  // A run has one place in the schedule, so the looks that it starts together are taken in turn.
  let latest = Promise.resolve();
  const step =
    (source, act) =>
    (...args) => {
      const take = async () => {
        await pause(source === "writing" || source === "portmap");
        if (fails(source)) throw new Error(`${source} failed`);
        const result = await act(...args);
        await pause();
        return result;
      };
      latest = latest.then(take, take);
      return latest;
    };

  const families = climate.dualStack ? ["ipv4", "ipv6"] : ["ipv4"];
  const tableOf = (family) => parseTable("iptables-nft", family, world.tables[family]);
  const netnsAt = (path) => world.namespaces.find((netns) => isAt(netns, path));
  const pidNamespace = isBlind ? `own-${world.tick}` : climate.inContainer ? "node" : INITIAL_PID_NAMESPACE;
  const daemonOf = (name) => (isBlind ? undefined : { pid: world.runtimes[name]?.pid ?? 1, command: name });
  const veths = () => world.namespaces.flatMap(({ interfaces }) => interfaces.flatMap(({ link }) => link ?? []));

  function viewOf(netns, links, scan) {
    const pids = scan.namespaces.find(({ inode }) => inode === netns.inode)?.pids ?? [];
    const hostLinks = links.filter(({ peerNetnsId }) => peerNetnsId === netns.cookie);
    const addresses = netns.interfaces.flatMap(({ shown, assignedAt }, linkIndex) =>
      shown.map((address) => ({ address, assignedAt, linkIndex })),
    );
    const isVisible = !isBlind && (netns.mount || pids.some((pid) => netns.pids.includes(pid)));
    if (!isVisible) return hostLinks.length > 0 ? { ...emptyNetns(), hostLinks, addresses } : [];
    const kinds = netns.interfaces.flatMap((each) => (each.kind === "dpdk" ? [] : each.kind));
    const mounts = netns.mount ? [netns.mount] : [];
    const isBare = pids.length + addresses.length === 0 && kinds.length > 0;
    return {
      inode: netns.inode,
      pids: isBare ? netns.pids : pids,
      mounts,
      hostLinks,
      addresses,
      kinds,
      bornAt: netns.bornAt,
      births: isAt(netns, netns.path) ? [`${netns.cookie}`] : [],
      cookie: cookieOf(netns),
    };
  }
  const cookieOf = (netns) => (climate.oldKernel ? undefined : netns && `${netns.cookie}`);

  const place = (how) => async (tables) => {
    if (climate.sharesRules) return { changed: (await step("", elements.putBack)(tables)) ? tables : [] };
    const changed = [];
    for (const [family, batch] of Map.groupBy(tables, (table) => table.family)) {
      const commands = await step(how === "reorder" ? "writing" : "", () =>
        COMMANDS[how](GRAMMAR, batch, world.tables[family]),
      )();
      if (!guard[how](family, () => restore(world, family, commands))) throw new Error("the batch failed");
      if (commands.length > 0) changed.push(...batch);
    }
    return { changed };
  };

  const dataplane = {
    now: () => momentOf(world),
    netnsInodeAt: (path) => netnsAt(path)?.inode,
    inspectSandbox: step("", (path, hostLink) => {
      const netns = netnsAt(path);
      const link = veths().find(({ name }) => name === hostLink);
      return {
        netns: {
          path,
          inode: netns?.inode,
          birth: netns && `${netns.cookie}`,
          cookie: link ? undefined : cookieOf(netns),
        },
        link: link && { name: link.name, index: link.index },
        pidNamespace,
        caller: daemonOf(runtime),
      };
    }),
    readOwnRules: step("", (record) => {
      const groups = families.flatMap((family) => tableOf(family).groups);
      const own = groups.filter(({ fingerprint }) => fingerprint === chainFingerprint(record.network, record.id));
      const forwards = reachableForwards(own).filter(({ address }) => addressesOf(record).includes(address));
      const firewall = own.length > 0 ? { backend: "iptables-nft", program: "", forwards } : undefined;
      return { own, others: groups.filter((group) => !own.includes(group)), firewall, failures: [] };
    }),
    probeRules: step("", (record) => {
      const groups = families.flatMap((family) => tableOf(family).groups);
      const others = groups.filter(({ fingerprint }) => fingerprint !== chainFingerprint(record.network, record.id));
      const isTarget = reachableForwards(others).some(({ address }) => addressesOf(record).includes(address));
      return { backends: groups.length > 0 ? ["iptables-nft"] : [], isTarget };
    }),
    probeRuntimeMappings: climate.sharesRules ? step("", elements.probe) : async () => [],
    readSavedPorts: climate.sharesRules ? step("", elements.publications) : async () => [],
    readPublished: async () => [],
    readNames: async () => [],
    readRules: step("", () => {
      guard.readsRules();
      readAt = world.tick;
      const read = fails("ipv4") ? families.slice(1) : families;
      const tables = read.map((family) => parseTable("iptables-nft", family, copyOf(world.tables[family])));
      return {
        tables: climate.sharesRules && !fails("ipv4") ? [...tables, elements.table()] : tables,
        failures: read === families ? [] : [{ backend: "iptables-nft", family: "ipv4", why: "ipv4 failed" }],
      };
    }),

    readLinks: step("links", () => [BRIDGE, ...veths()]),
    scanProcesses: step("processes", () => ({
      namespaces: world.namespaces.flatMap(({ inode, pids }) =>
        pids.length > 0 && !isBlind ? { ...emptyNetns(inode), pids } : [],
      ),
      adds: isBlind ? [] : [...world.runningAdds],
    })),
    readNamespaces: step("namespaces", async (links, scan) => {
      const runningAdds = scan.adds.filter((add) => world.runningAdds.has(add));
      await pause();
      const gateways =
        climate.main === "bridge"
          ? [
              ["10.0.0.1", 24],
              ["fd00::1", 64],
            ]
          : [];
      return {
        namespaces: world.namespaces.flatMap((netns) => viewOf(netns, links, scan)),
        hostAddresses: [
          ...gateways.map(([address, prefixLength]) => ({ address, prefixLength, linkIndex: BRIDGE.index })),
          ...world.hostAddresses.map((address) => ({ address, prefixLength: 32 })),
        ],
        runningAdds,
        pidNamespace,
        isNodeContainer: climate.inContainer && !isBlind,
      };
    }),
    readRunning: step("", () => ({
      calls: isBlind ? [] : [...world.runningAdds].map(({ id }) => ({ verb: "ADD", id })),
      commands: [],
    })),
    followOtherVeths: async (known) =>
      world.namespaces
        .flatMap(({ interfaces }) => interfaces)
        .filter(({ link }) => link && !known.has(link.index))
        .map(({ shown }) => ({ addresses: shown.map((address) => ({ address })) })),
    readIptablesModes: async () => ({ ofDaemons: ["iptables-nft"], ofShells: [] }),
    readLeases: step("leases", () => [...world.leases.values()]),
    readCache: step("cache", () => [...world.cache.values()]),
    askRuntimes: step("", () =>
      Object.entries(world.runtimes).flatMap(([name, { listed }], index) => {
        const about = { socket: name, runtime: name };
        if (fails("runtime")) return { ...about, outcome: "failed", why: "down" };
        if (fails("socket") && index !== 1) return [];
        const sandboxes = [...listed].map(([id, state]) => ({ id, state, stateName: state, criSandbox: true }));
        return { ...about, outcome: "listed", uptime: world.uptime, daemon: daemonOf(name), sandboxes };
      }),
    ),

    write: {
      async removeRules(tables) {
        const errors = new Map();
        for (const [family, batch] of Map.groupBy(tables, (table) => table.family)) {
          await step("writing", () => {
            hasWritten = true;
            const isDone = climate.sharesRules
              ? elements.remove(batch, readAt)
              : restore(world, family, removalCommands(GRAMMAR, batch));
            if (isDone) guard.removed(batch);
            else for (const table of batch) errors.set(table, new Failure("refused", "the batch failed"));
          })();
        }
        return { errors };
      },
      reorderRules: place("reorder"),
      restoreOrder: place("restoreOrder"),
      putBackRules: place("putBack"),
      async rewriteRules([{ record }]) {
        const attachment = { ...record, addresses: addressesOf(record), port: record.ports[0].hostPort };
        guard.repairing(attachment);
        for (const write of portmapWrites(world, attachment))
          if (!(await step("portmap", write)())) throw new Error("portmap failed");
        return {};
      },
      releaseLeases: step("", (leases) => {
        hasWritten = true;
        const unchanged = leases.filter((lease) => world.leases.get(lease.address) === lease);
        for (const lease of unchanged) {
          guard.releasing(lease);
          world.leases.delete(lease.address);
        }
        return { changed: unchanged };
      }),
      restoreLeases: step("", (leases) => {
        const absent = leases.filter(({ address }) => !world.leases.has(address));
        for (const lease of absent) world.leases.set(lease.address, { ...lease, writtenMs: world.wallMs });
        return { changed: absent };
      }),
    },
  };

  return {
    caller: kind === "call" ? "plugin" : "command",
    settings: { ...DEFAULT_SETTINGS, collectAll: climate.collectAll },
    store: simulatedStore(world, fails, guard, queue),
    dataplane,
    programs: { deadline: queue.deadline },
    budget: budgetOf(),
    failures: new FailureLog(),
    followUp: { register: () => undefined },
    secondsSinceStart: () => world.uptime - startedAt,
    spoolKey: () => pidNamespace,
    queue,
    cni: () => CNI,
    guard,
  };
}
