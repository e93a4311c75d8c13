// Plays one history: pods, plugin calls and sweeps as tasks that advance one read or write at a time.
import fc from "fast-check";
import { dnatChainName } from "../../src/firewall/fingerprints.ts";
import { emptyOutcome } from "../../src/sweep/outcome.ts";
import {
  ADDRESSES,
  copyOf,
  DNAT,
  hasAllRules,
  lowestFree,
  NETWORK,
  newWorld,
  restore,
  rulesOf,
  simulatedNode,
  vantageOf,
} from "./world.ts";

const id = fc.constantFrom("aaaaaaaaaaaa", "bbbbbbbbbbbb", "cccccccccccc");
const rarely = fc.nat(4).map((number) => number === 4);
const witness = fc.constantFrom("view", "proc", "links", "leases", "ledger", "runtime", "wrong runtime", "writing");
const failing = fc.oneof(fc.constant({}), fc.record({ witness, onSecondLookOnly: fc.boolean() }));
const weighted = (weight, kind, fields = {}) => ({
  weight,
  arbitrary: fc.record({ kind: fc.constant(kind), steps: fc.nat(24), ...fields }),
});

export const histories = fc.record({
  hostLocal: fc.boolean(),
  linkless: rarely,
  /** A pod that drops its address is known by its record alone, so such histories lose no record. */
  renumbers: rarely,
  actions: fc.array(
    fc.oneof(
      weighted(8, "start", { id, failing, address: fc.nat(2), processFirst: fc.boolean(), unrecorded: rarely }),
      weighted(6, "end", {
        id,
        failing,
        how: fc.constantFrom("lost", "lost", "mounted", "wrong ID", "clean", "repeated"),
      }),
      weighted(6, "sweep", { failing, thorough: fc.boolean() }),
      weighted(8, "advance", { task: fc.nat(5) }),
      weighted(1, "crash", { task: fc.nat(5) }),
      weighted(2, "mishap", { id, what: fc.constantFrom("record", "lease", "save", "reboot") }),
    ),
    { maxLength: 40, size: "max" },
  ),
});

/** `product` has the `sweep` and `reclaim` under test. Returns the invariants that were broken, and what happened. */
export async function play(product, { hostLocal, linkless, renumbers, actions }) {
  const world = newWorld();
  let tasks = [];
  const onceStopped = new Set();
  let saved;
  let wasKilled = false;

  function spawn(about, body) {
    const task = { ...about };
    const pause = () => new Promise((resume) => Object.assign(task, { resume }).yielded?.());
    tasks.push(task);
    pause()
      .then(() => body(pause))
      .catch((error) => world.violations.push(`threw ${error.stack}`))
      .then(() => {
        tasks = tasks.filter((other) => other !== task);
        task.yielded();
      });
    return task;
  }
  async function advance(task, steps) {
    for (let step = 0; step < steps && tasks.includes(task); step++) {
      world.tick++;
      await new Promise((yielded) => Object.assign(task, { yielded }).resume());
    }
  }

  const faultsOf = (faults) => (renumbers && faults?.witness === "ledger" ? {} : faults);
  const sweep = (pause, faults, options) =>
    product.sweep(simulatedNode(world, pause, faultsOf(faults)), {
      ...{ graceSeconds: 120, thorough: false, withLeases: false },
      policyOf: () => ({ mode: "enforce", collectAll: false }),
      ...options,
    });
  const callOf = (verb, pod, record) => ({ verb, id: pod.id, ifname: "eth0", network: NETWORK, addresses: [], record });

  function recordOf({ id, address, namespace }) {
    const before = world.records.get(id);
    const replaced = [...(before?.addresses.map((cidr) => cidr.split("/")[0]) ?? []), ...(before?.replaced ?? [])];
    return {
      ...{ id, ifname: "eth0", network: NETWORK, criSandbox: true, addresses: [`${address}/24`], ports: [] },
      ...{
        replaced: replaced.filter((old) => old !== address),
        netns: { path: id, inode: namespace.inode, birth: namespace.birth },
        link: namespace.link,
      },
      ...vantageOf(world),
    };
  }
  const startProcess = ({ pids }) =>
    pids.length > 0 || pids.push(lowestFree(world.namespaces.flatMap((namespace) => namespace.pids)));
  const releaseLeases = (id) =>
    [...world.leases].map(([address, holder]) => holder === id && world.leases.delete(address));
  function destroy(id) {
    world.namespaces = world.namespaces.filter((namespace) => namespace.id !== id);
    world.pods.delete(id);
    world.listed.delete(id);
  }

  async function start(pause, { id, address: choice, processFirst, unrecorded, failing }) {
    destroy(id);
    releaseLeases(id);
    const namespace = {
      id,
      birth: `${world.tick}`,
      inode: lowestFree(world.namespaces.map(({ inode }) => inode)),
      pids: [],
      addresses: [],
    };
    const pod = { id, namespace, port: id.startsWith("c") ? 81 : 80 };
    const add = { id, inode: namespace.inode };
    /** One plugin's run. Between two plugins no process shows that an ADD is under way. */
    const plugin = async (writes) => {
      world.runningAdds.add(add);
      let succeeded = true;
      for (const write of writes) {
        await pause();
        succeeded &&= write();
      }
      world.runningAdds.delete(add);
      await pause();
      return succeeded;
    };
    world.namespaces.push(namespace);
    // Of the runtimes that are asked, only Docker restarts an ID, and it starts the process first.
    if (processFirst || (unrecorded && onceStopped.has(id))) startProcess(namespace);

    const isTaken = (address) =>
      world.leases.has(address) || world.namespaces.some((other) => other.reserved === address);
    const bridge = [
      () =>
        Object.assign(namespace, {
          hasInterface: true,
          link: linkless ? undefined : { name: `veth${world.tick}`, index: world.nextIndex++ },
        }),
      () => {
        pod.address = namespace.reserved = [...ADDRESSES.slice(choice), ...ADDRESSES].find(
          (address) => !isTaken(address),
        );
        return pod.address && (!hostLocal || world.leases.set(pod.address, id));
      },
      () =>
        namespace.addresses.push(pod.address) && world.pods.set(id, Object.assign(pod, { addressedAt: world.tick })),
    ];
    if (!(await plugin(bridge))) return destroy(id);
    const rules = rulesOf(pod);
    const portmap = [
      () => world.table.has(rules[0][0]) || restore(world, [`-N ${rules[0][0]}`]),
      ...rules.map(
        ([chain, text]) =>
          () =>
            world.table.get(chain)?.includes(text) || restore(world, [text]),
      ),
    ];
    if (!(await plugin(portmap))) return destroy(id);

    const record = recordOf(pod);
    if (!unrecorded) world.records.set(id, record);
    world.journal.push({ event: "add", id, network: NETWORK });
    await pause();
    const expected = [{ protocol: "tcp", hostPort: pod.port, containerPort: 80, address: pod.address }];
    if (!hasAllRules(world, pod)) await product.reclaim(simulatedNode(world, pause), id, expected, emptyOutcome());
    await sweep(pause, failing, { call: callOf("ADD", pod, record) });
    startProcess(namespace);
    world.listed.set(id, "running");
    Object.assign(pod, { isUp: true, isRecorded: !unrecorded });
  }

  async function end(pause, { id, how, failing }) {
    const pod = world.pods.get(id);
    if (how === "mounted") {
      world.pods.delete(id);
      pod.namespace.pids = [];
      onceStopped.add(id);
      return world.listed.set(id, "stopped");
    }
    if (how === "lost" || how === "wrong ID") destroy(id);
    if (how === "wrong ID") await sweep(pause, failing, { call: callOf("DEL", { id: "other" }) });
    for (let calls = { clean: 1, repeated: 2 }[how] ?? 0; calls > 0; calls--) {
      pod.isLeaving = true;
      if (world.records.has(id)) world.records.set(id, { ...world.records.get(id), deleted: vantageOf(world) });
      await sweep(pause, failing, { call: callOf("DEL", pod, world.records.get(id)) });
      await pause();
      releaseLeases(id);
      destroy(id);
    }
  }

  function mishap({ id, what }) {
    const pod = world.pods.get(id);
    if (what === "record" && !renumbers) world.records.delete(id);
    if (what === "record" && renumbers && pod?.isUp && pod.isRecorded) pod.namespace.addresses = ["10.9.9.9"];
    if (what === "lease") releaseLeases(id);
    if (what === "save") saved = copyOf(world.table);
    if (what !== "reboot") return;
    const { records, leases, journal, violations, boot, tick } = world;
    Object.assign(
      world,
      newWorld(),
      { records, leases, journal, violations, tick, boot: boot + 1 },
      saved && { table: copyOf(saved) },
    );
    tasks = [];
  }

  for (const action of actions) {
    const isBusy = tasks.some((task) => task.id === action.id);
    let task;
    if (action.kind === "start" && !isBusy && !world.pods.has(action.id))
      task = spawn({ id: action.id }, (pause) => start(pause, action));
    if (action.kind === "end" && !isBusy && world.pods.has(action.id))
      task = spawn({ id: action.id }, (pause) => end(pause, action));
    // No lock is taken, which is what two holders come to.
    if (action.kind === "sweep")
      task = spawn({ isSweep: true }, (pause) => sweep(pause, action.failing, { thorough: action.thorough }));
    if (action.kind === "advance") task = tasks[action.task % tasks.length];
    if (action.kind === "mishap") mishap(action);
    if (action.kind === "crash" && tasks[action.task % tasks.length]?.isSweep)
      wasKilled = tasks.splice(action.task % tasks.length, 1);
    // Half of the tasks run through, or few pods would ever be up.
    if (task) await advance(task, action.steps > 12 ? Number.POSITIVE_INFINITY : action.steps);
  }
  while (tasks.length > 0) await advance(tasks.at(-1), Number.POSITIVE_INFINITY);

  const checkLiveRules = (when) => {
    for (const pod of world.pods.values())
      if (!hasAllRules(world, pod)) world.violations.push(`${pod.id} lacks its rules ${when}`);
  };
  const healthySweep = () => sweep(async () => world.tick++, {}, { thorough: true });
  if (wasKilled) await healthySweep();
  checkLiveRules("once all calls have returned");

  // With healthy witnesses every namespace has its record, as adoption gives it one.
  for (const namespace of world.namespaces) {
    world.tick++;
    world.records.set(namespace.id, recordOf({ id: namespace.id, address: namespace.reserved, namespace }));
  }
  await healthySweep();
  checkLiveRules("after a healthy sweep");
  const live = [...world.pods.values()].flatMap((pod) => rulesOf(pod).map(([, text]) => text));
  // A chain whose ADD was cut off before its jump has no known owner, gets no packet, and must be kept.
  const known = world.journal.map(({ id }) => dnatChainName(NETWORK, id));
  const isOwned = ([chain]) => chain === DNAT || known.includes(chain) || world.table.get(DNAT).join().includes(chain);
  const dead = [...world.table]
    .filter(isOwned)
    .flatMap(([chain, lines]) =>
      lines.filter((line) => (chain === DNAT || line.includes("--to-")) && !live.includes(line)),
    );
  if (dead.length > 0) world.violations.push(`a healthy sweep left ${dead}`);
  const settled = JSON.stringify([...world.table]);
  await healthySweep();
  if (JSON.stringify([...world.table]) !== settled) world.violations.push("a second sweep changed the table");
  return { violations: world.violations, events: world.journal.map(({ event }) => event) };
}
