// A host with Docker alone. dockerd's steps are those seen on 20.10 and 28: a container gets its endpoint, then its rule
// unless an equal one exists, then its process, and is only then listed as running. It stops in the reverse order.

import fc from "fast-check";
import { DEFAULT_SETTINGS } from "../../src/cni/settings.ts";
import { Failure, FailureLog } from "../../src/host/failure.ts";
import { emptyNetns, INITIAL_PID_NAMESPACE } from "../../src/netns/netns.ts";
import { budgetOf } from "../../src/sweep/env.ts";
import { sweep } from "../../src/sweep/sweep.ts";
import { GRAMMAR, parseIptables } from "../../src/writers/docker/iptables.ts";
import { putBackCommands, removalCommands, reorderCommands } from "../../src/writers/iptables-commands.ts";
import { scheduler } from "./scheduler.ts";
import { simulatedStore } from "./store.ts";
import { letTimePass, lowestFree, momentOf, newWorld, restore } from "./world.ts";

/** The second is another dockerd's, which ledger cannot ask. */
const BRIDGES = [
  { name: "docker0", index: 1, kind: "bridge", prefix: "172.17.0." },
  { name: "docker1", index: 2, kind: "bridge", prefix: "172.18.0." },
];
/** By a container's slot, its host port and its bridge. Two slots compete for one port. */
const SLOTS = [
  [80, 0],
  [80, 0],
  [81, 0],
  [undefined, 0],
  [82, 1],
];
const MANUAL_PORT = 90;

const slot = fc.nat(SLOTS.length - 1);
const steps = fc.oneof(fc.constant(Number.POSITIVE_INFINITY), fc.nat(6), fc.nat(24), fc.constant("until it writes"));
const action = (weight, kind, fields) => ({ weight, arbitrary: fc.record({ kind: fc.constant(kind), ...fields }) });

export const dockerHistories = fc.record({
  climate: fc.record({ docker: fc.constant(true), hasProxy: fc.boolean() }),
  actions: fc.array(
    fc.oneof(
      action(6, "start", { slot, steps }),
      action(3, "stop", { slot, steps, how: fc.constantFrom("clean", "leak") }),
      action(4, "sweep", { steps }),
      action(5, "advance", { task: fc.nat(3), steps }),
      action(1, "add by hand", { slot, how: fc.constantFrom("clean", "copy", "remote") }),
      action(1, "hang"),
    ),
    { maxLength: 30, size: "max" },
  ),
});

const chainOf = (world) => world.tables.ipv4.get("DOCKER");
const ruleFor = (port, address, bridge) =>
  `-A DOCKER ${bridge ? `! -i ${bridge.name} ` : ""}-p tcp -m tcp --dport ${port} -j DNAT --to-destination ${address}:80`;

function dockerdOf(world) {
  const { pods, climate } = world;
  async function start(pause, { slot }) {
    const [port, bridgeIndex] = SLOTS[slot];
    if (port && [...pods.values()].some((other) => other.port === port)) return;
    const bridge = BRIDGES[bridgeIndex];
    const host = lowestFree([...pods.values()].flatMap((other) => (other.bridge === bridge ? other.host : [])));
    const address = bridge.prefix + host;
    const pod = { id: `c${world.tick}`, port, bridge, host, address, needs: new Map() };
    pods.set(slot, pod);
    await pause();
    const rule = port && ruleFor(port, address, climate.hasProxy && bridge);
    if (rule && !chainOf(world).includes(rule)) chainOf(world).push(rule);
    if (rule) pod.needs.set((pod.rule = rule), world.tick);
    await pause();
    pod.link = { name: `veth${world.nextIndex}`, index: ++world.nextIndex, master: bridge.index, peerNetnsId: host };
    await pause();
    pod.isListed = true;
  }

  async function stop(pause, { slot, how }) {
    const pod = pods.get(slot);
    Object.assign(pod, { link: undefined, needs: new Map() });
    await pause();
    if (pod.rule && how !== "leak") restore(world, "ipv4", [pod.rule.replace("-A", "-D")]);
    await pause();
    pods.delete(slot);
  }
  return { start, stop };
}

/** Without docker-proxy the usual recipe has Docker's own shape, as a copy of one of its rules always has. */
function addByHand(world, { slot, how }) {
  const pod = world.pods.get(slot);
  const address = how === "remote" ? "192.0.2.7" : pod?.isListed && pod.link && pod.address;
  const rule = ruleFor(MANUAL_PORT, address, how !== "clean" && world.climate.hasProxy && (pod?.bridge ?? BRIDGES[0]));
  if (!address || chainOf(world).includes(rule)) return;
  chainOf(world).push(rule);
  // A rule that nobody can tell from Docker's is safe only while its container runs.
  const isDistinct = how === "remote" || (how === "clean" && world.climate.hasProxy);
  (isDistinct ? world.manual : pod.needs).set(rule, world.tick);
}

const neededRules = (world) =>
  [world.manual, ...[...world.pods.values()].map(({ needs }) => needs)].flatMap((needs) => [...needs]);

/** The containers' rules that come first for their port. */
const servedRules = (world) =>
  [...world.pods.values()].flatMap(({ port, rule, needs }) =>
    needs.has(rule) && chainOf(world).find((first) => first.includes(`--dport ${port} `)) === rule ? rule : [],
  );

function envOf(world, pause) {
  let readAt;
  let hasAnswered;
  const step =
    (act, isWrite) =>
    async (...args) => {
      await pause(isWrite);
      const result = await act(...args);
      await pause();
      return result;
    };
  const running = () => [...world.pods.values()].filter(({ link }) => link);
  const own = () => [...world.pods.values()].filter(({ bridge }) => bridge === BRIDGES[0]);
  const place = (commandsFor) =>
    step((sets) => {
      const commands = commandsFor(GRAMMAR, sets, world.tables.ipv4);
      const served = servedRules(world);
      if (!restore(world, "ipv4", commands)) throw new Error("the batch failed");
      for (const rule of commandsFor === putBackCommands ? served : [])
        if (!servedRules(world).includes(rule))
          world.violations.push(`live rules: a put-back took the port of ${rule}`);
      return { changed: commands.length > 0 ? sets : [] };
    }, true);

  const dataplane = {
    ...Object.fromEntries(
      ["readLeases", "readCache", "readSavedPorts", "readNames"].map((name) => [name, async () => []]),
    ),
    now: () => momentOf(world),
    readRunning: async () => ({ calls: [], commands: [] }),
    followOtherVeths: async (known) =>
      running().flatMap(({ link, address }) => (known.has(link.index) ? [] : { addresses: [{ address }] })),
    readRules: step(() => {
      [readAt, hasAnswered] = [world.tick, false];
      const jump = `-A OUTPUT ${world.climate.hasProxy ? "! -d 127.0.0.0/8 " : ""}-m addrtype --dst-type LOCAL -j DOCKER`;
      const listing = new Map([
        ["OUTPUT", [jump]],
        ["DOCKER", [...chainOf(world)]],
      ]);
      return { tables: [parseIptables("iptables-nft", "ipv4", listing)], failures: [] };
    }),
    readLinks: step(() => [...BRIDGES, ...running().map(({ link }) => link)]),
    scanProcesses: step(() => ({ namespaces: [], hostPids: [] })),
    readNamespaces: step(() => ({
      namespaces: running().map(({ link, address }) => ({
        ...emptyNetns(link.index),
        pids: [link.index],
        hostLinks: [link],
        addresses: [{ address, linkIndex: 1, assignedAt: 0 }],
      })),
      hostAddresses: BRIDGES.map(({ prefix, index }) => ({
        address: `${prefix}1`,
        prefixLength: 24,
        linkIndex: index,
      })),
      runningAdds: [],
      pidNamespace: INITIAL_PID_NAMESPACE,
    })),
    askRuntimes: step(() => [
      {
        socket: "docker",
        runtime: "Docker",
        ...(world.hangs ? { outcome: "failed", why: "it hangs" } : { outcome: "listed", sandboxes: [] }),
      },
    ]),
    readPublished: step(async ([runtime]) => {
      if (runtime.outcome !== "listed") return [];
      const listed = own().filter(({ isListed }) => isListed);
      await pause();
      if (world.hangs) throw new Error("it hangs");
      hasAnswered = true;
      const endpoints = own().map((pod) => ({
        id: pod.id,
        network: "bridge",
        bridge: pod.bridge.name,
        addresses: [pod.address],
        mappings: listed.includes(pod)
          ? [pod.port ?? []].flat().map((hostPort) => ({ protocol: "tcp", hostPort, containerPort: 80 }))
          : undefined,
      }));
      return [{ writer: "Docker", bridges: [BRIDGES[0].name], endpoints }];
    }),
    write: {
      removeRules: step((sets) => {
        if (!restore(world, "ipv4", removalCommands(GRAMMAR, sets)))
          return { errors: new Map(sets.map((set) => [set, new Failure("refused", "the batch failed")])) };
        if (!hasAnswered) world.violations.push("silence: a rule went although dockerd had not answered");
        for (const [rule, since] of neededRules(world))
          if (since < readAt && sets.some(({ rules }) => rules[0].text === rule))
            world.violations.push(`live rules: ${rule} went, though it was in use before the sweep read it`);
        return {};
      }, true),
      putBackRules: place(putBackCommands),
      reorderRules: place(reorderCommands),
    },
  };
  return {
    // A command's recheck would wait in real time for a starting container.
    caller: "plugin",
    settings: DEFAULT_SETTINGS,
    store: simulatedStore(world, () => false, {}, {}),
    dataplane,
    programs: { deadline: () => 60_000 },
    budget: budgetOf(),
    failures: new FailureLog(),
  };
}

export async function playDocker({ climate, actions }) {
  const world = { ...newWorld(climate), nextIndex: BRIDGES.length, manual: new Map() };
  world.tables.ipv4.set("DOCKER", []);
  const { tasks, spawn, advance } = scheduler(world);
  const dockerd = dockerdOf(world);
  const gc = (pause) =>
    sweep(envOf(world, pause), { scope: {}, thorough: true, withLeases: true, policyOf: () => ({ mode: "enforce" }) });

  for (const action of actions) {
    letTimePass(world);
    const { kind, slot } = action;
    const isPossible = !tasks.some((task) => task.slot === slot) && kind === (world.pods.has(slot) ? "stop" : "start");
    if (kind === "hang") world.hangs = !world.hangs;
    if (kind === "add by hand") addByHand(world, action);
    const task =
      (kind === "advance" && tasks[action.task % tasks.length]) ||
      (kind === "sweep" && spawn({}, gc)) ||
      (isPossible && spawn({ slot }, (pause) => dockerd[kind](pause, action)));
    if (task) await advance(task, action.steps);
  }
  while (tasks.length > 0) await advance(tasks.at(-1), Number.POSITIVE_INFINITY);

  const checkLiveRules = (when) => {
    for (const [rule] of neededRules(world))
      if (!chainOf(world).includes(rule)) world.violations.push(`live rules: ${rule} is gone ${when}`);
  };
  checkLiveRules("once all sweeps have ended");
  world.hangs = false;
  await gc(async () => letTimePass(world));
  checkLiveRules("after a healthy sweep");

  const isInUse = (rule) => [...world.pods.values()].some(({ address }) => rule.endsWith(` ${address}:80`));
  const needed = new Map(neededRules(world));
  for (const rule of chainOf(world))
    if (rule.includes(BRIDGES[0].prefix) && !needed.has(rule) && !isInUse(rule))
      world.violations.push(`rescue: a healthy sweep left ${rule}`);
  for (const { port, rule, bridge } of world.pods.values())
    if (
      port &&
      bridge === BRIDGES[0] &&
      chainOf(world).some((other) => other !== rule && other.includes(`--dport ${port} `))
    )
      world.violations.push(`rescue: a healthy sweep left another rule for the port ${port}`);

  const events = world.journal.map(({ event, code }) => (event === "remove" ? `remove: ${code}` : event));
  return { violations: world.violations, events };
}
