// A simulated node. Its nat table holds real rule text, which the product's own parser and renderer work on.
import { dnatChainName } from "../../src/firewall/fingerprints.ts";
import { putBackCommands, removalCommands } from "../../src/firewall/iptables/commands.ts";
import { parseTable } from "../../src/firewall/iptables/table.ts";

export const NETWORK = "net";
export const ADDRESSES = ["10.0.0.2", "10.0.0.3", "10.0.0.4"];
export const DNAT = "CNI-HOSTPORT-DNAT";

export const copyOf = (table) => new Map([...table].map(([chain, lines]) => [chain, [...lines]]));

export function newWorld() {
  return {
    ...{ boot: 1, tick: 0, nextIndex: 2 },
    table: new Map([[DNAT, []]]),
    /** `{ inode, pids, addresses, link, mounted, pod }` */
    namespaces: [],
    /** By ID: its present life. */
    pods: new Map(),
    leases: new Map(),
    records: new Map(),
    runningAdds: new Set(),
    /** By ID: what the runtime lists. */
    listed: new Map(),
    pending: new Map(),
    journal: [],
    violations: [],
  };
}

export const vantageOf = (world) => ({ boot: `boot-${world.boot}`, hostNamespace: 1, uptime: world.tick / 100 });

/** The kernel hands out the lowest free inode, so a dead pod's is the next pod's. */
export function lowestFree(taken) {
  let number = 10;
  while (taken.includes(number)) number++;
  return number;
}

/** In the order in which portmap writes them. */
export function rulesOf({ id, port, address }) {
  const chain = dnatChainName(NETWORK, id);
  const match = `-p tcp -m tcp --dport ${port}`;
  const comment = `-m comment --comment "dnat name: \\"${NETWORK}\\" id: \\"${id}\\""`;
  return [
    [chain, `-A ${chain} -s 10.0.0.0/24 ${match} -j CNI-HOSTPORT-SETMARK`],
    [chain, `-A ${chain} ${match} -j DNAT --to-destination ${address}:80`],
    [DNAT, `-A ${DNAT} -p tcp ${comment} -m multiport --dports ${port} -j ${chain}`],
  ];
}

export const hasAllRules = (world, pod) =>
  rulesOf(pod).every(([chain, text]) => world.table.get(chain)?.includes(text));

/** iptables-restore: all of the commands or none. */
export function restore(world, commands) {
  const table = copyOf(world.table);
  for (const command of commands) {
    const [, verb, chain, position, spec] = /^(-\w) (\S+)(?: (\d+))?(?: (.*))?$/.exec(command);
    const [lines, text] = [table.get(chain), `-A ${chain} ${spec}`];
    const target = / -j (CNI-DN-\w+)$/.exec(command)?.[1];
    if (verb === "-N" ? lines : !lines || (target && !table.has(target))) return false;
    if (verb === "-N") table.set(chain, []);
    if (verb === "-A" || verb === "-I") lines.splice(position ? position - 1 : lines.length, 0, text);
    if (verb === "-D" && (!lines.includes(text) || !lines.splice(lines.indexOf(text), 1))) return false;
    if (
      verb === "-X" &&
      (lines.length > 0 || table.get(DNAT).some((line) => line.endsWith(chain)) || !table.delete(chain))
    )
      return false;
  }
  world.table = table;
  return true;
}

/** The `Node` that one sweep sees. Every look and every write is a point at which others may run. `failing` names a witness. */
export function simulatedNode(world, pause, failing = {}) {
  let readAt;
  let answers;
  let hasRemoved = false;
  const fails = (witness) => failing.witness === witness && (hasRemoved || !failing.onSecondLookOnly);
  const at =
    (witness, act) =>
    async (...args) => {
      await pause();
      if (fails(witness)) throw new Error(`${witness} failed`);
      return act(...args);
    };
  const view = (isSurvey) => ({
    namespaces: world.namespaces
      .filter(({ pids }) => !fails("view") && (isSurvey || pids.length > 0))
      .map(({ inode, pids, addresses, hasInterface }) => ({
        ...{ inode, pids: [...pids], mounts: [], doors: [] },
        ...{ addresses: isSurvey ? [...addresses] : [], linked: isSurvey && hasInterface },
      })),
    runningAdds: isSurvey && !fails("view") ? [...world.runningAdds] : [],
    partial: isSurvey && !fails("view") ? undefined : "partial",
  });

  return {
    now: () => vantageOf(world),
    readRules: at("rules", () => {
      [readAt, answers] = [world.tick, undefined];
      return { tables: [parseTable("iptables-nft", "ipv4", copyOf(world.table))], failures: [] };
    }),
    readLedger: at("ledger", () => ({
      files: [...world.records.values()].map((record) => ({ state: "good", record })),
      holds: [],
    })),
    readLeases: at("leases", () =>
      [...world.leases].map(([address, id]) => ({ network: NETWORK, address, id, ifname: "eth0", ageSeconds: 0 })),
    ),
    readCache: async () => [],
    readLinks: at("links", () => world.namespaces.flatMap(({ link }) => link ?? [])),
    recallOwners: async () => world.journal.filter(({ event }) => event === "add"),
    glance: at("proc", () => view(false)),
    surveyNamespaces: at("proc", () => view(true)),
    birthAt: (path) => world.namespaces.find(({ id }) => id === path && !fails("view"))?.birth,
    tracePeers: async () => new Map(),
    askRuntimes: at("asking", () => {
      const sandboxes = [...world.listed].map(([id, state]) => ({ id, state, stateName: state }));
      const answer = {
        outcome: "listed",
        protocol: "cri",
        uptime: vantageOf(world).uptime,
        sandboxes: fails("wrong runtime") ? [] : sandboxes,
      };
      answers ??= [
        { socket: "cri", runtime: "cri", ...(fails("runtime") ? { outcome: "failed", why: "down" } : answer) },
      ];
      return answers;
    }),

    journal: (events) => world.journal.push(...events),
    recallRemovals: at("journal", (id) => world.journal.filter((entry) => entry.event === "remove" && entry.id === id)),
    beginBatch: at("batch", (removals) => {
      const batch = `batch-${world.tick}`;
      world.pending.set(batch, removals);
      return batch;
    }),
    endBatch: at("batch", (batch) => world.pending.delete(batch)),
    unendedRemovals: at("batch", () => [...world.pending.values()].flat()),

    removeRules: at("writing", (cuts) => {
      hasRemoved = true;
      if (!restore(world, removalCommands(cuts))) return new Map(cuts.map((cut) => [cut, "the batch failed"]));
      const removed = cuts.flatMap(({ rules }) => rules.map(({ text }) => text));
      if (
        !removed.every((text) =>
          world.journal.some((entry) => entry.cuts?.some((cut) => cut.rules.some((rule) => rule.text === text))),
        )
      ) {
        world.violations.push("a rule went that is not in the journal");
      }
      // Only an ID that came back after the rules were read may lose them, and only until the second look.
      for (const pod of world.pods.values()) {
        if (
          pod.addressedAt < readAt &&
          !pod.isLeaving &&
          rulesOf(pod).some(([, text]) => text.includes("--to-") && removed.includes(text))
        ) {
          world.violations.push(`${pod.id} lost a rule, though it was alive before the sweep read it`);
        }
      }
      return new Map();
    }),
    async putBackRules(cuts) {
      await pause();
      const commands = putBackCommands(cuts, copyOf(world.table));
      await pause();
      if (!restore(world, commands)) throw new Error("the batch failed");
      return commands.length > 0;
    },
    releaseLeases: async () => undefined,
    restoreLeases: async () => false,
    flushFlowsTo: async () => undefined,
    flushFlowsPast: async () => undefined,
  };
}
