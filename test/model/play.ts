import { findMissingRules } from "../../src/sweep/missing.ts";
import { changesSinceAdd, forceRemoval, undo } from "../../src/sweep/overrides.ts";
import { repair } from "../../src/sweep/repair.ts";
import { surveyNode } from "../../src/sweep/survey.ts";
import { sweep } from "../../src/sweep/sweep.ts";
import { planForced } from "../../src/verdict/plan.ts";
import { playDocker } from "./docker.ts";
import { checkLiveElements, checkNoDeadElementIsLeft } from "./elements.ts";
import { simulatedEnv } from "./env.ts";
import { checkLivePods, checkNothingDeadIsLeft, checkNoUnsureOwnerBlocks } from "./invariants.ts";
import { MISHAPS } from "./mishaps.ts";
import { runtimesOf } from "./runtimes.ts";
import { scheduler } from "./scheduler.ts";
import { isAt, letTimePass, newWorld } from "./world.ts";

// Plays one history: pods, plugin calls and commands as tasks that advance one read or write at a time.

const KUBELET_PATIENCE_SECONDS = 240;

function commandsOn(world) {
  const envFor = (kind, pause, { fault, late }) => simulatedEnv(world, pause, { kind, fault, late });
  return {
    sweep(pause, action) {
      const { thorough, collectAll = world.climate.collectAll } = action;
      const options = {
        scope: {},
        thorough,
        isAutomatic: action.late,
        withLeases: thorough || collectAll,
        policyOf: () => ({ mode: "enforce", collectAll }),
      };
      return sweep(envFor("sweep", pause, action), options).then(({ found }) => found);
    },
    async repair(pause, action) {
      if (action.address > 0) MISHAPS.flush(world);
      const env = envFor("repair", pause, action);
      await repair(env, await findMissingRules(env, await surveyNode(env, "withMasquerade")));
      if (!action.fault) env.guard.repairEnded();
    },
    undo(pause, action) {
      const changed = world.journal.filter(({ event }) => event === "remove" || event === "reorder");
      const { id } = changed.at(-1 - action.address) ?? {};
      return id && undo(envFor("undo", pause, action), changesSinceAdd(world.journal, id));
    },
    async force(pause, action) {
      const env = envFor("force", pause, action);
      const found = await surveyNode(env, "table");
      const { id } = world.pods.get(action.slot) ?? {};
      const chosen = { ...found, judgements: found.judgements.filter(({ owner }) => id && owner.id === id) };
      await forceRemoval(env, chosen, planForced(chosen, false));
    },
  };
}

/** Returns the invariants that were broken, and the journal's events. */
export async function play({ climate, actions }) {
  if (climate.docker) return playDocker({ climate, actions });
  const world = newWorld(climate);
  const { tasks, spawn, advance } = scheduler(world);
  const runtimes = runtimesOf(world);
  const commands = commandsOn(world);

  function begin(action) {
    const { kind, slot } = action;
    const pod = world.pods.get(slot);
    // A runtime makes one call at a time for a container, and an operator runs one command at a time.
    const isFree = !tasks.some((task) => task.slot === slot);
    const chosen = tasks[action.task % tasks.length];
    if (kind === "advance") return chosen;
    if (kind === "sweep") return spawn({ canCrash: true }, (pause) => commands.sweep(pause, action));
    if (kind === "command" && !tasks.some(({ isCommand }) => isCommand)) {
      return spawn({ isCommand: true, canCrash: true }, (pause) => commands[action.command](pause, action));
    }
    if (isFree && (pod ? kind === "end" || kind === "check" : kind === "start"))
      return spawn({ slot }, (pause) => runtimes[kind](pause, action));

    if (kind === "run" && isFree && pod) runtimes.run(pod);
    if (kind === "crash" && chosen?.canCrash) world.needsSweep = tasks.splice(tasks.indexOf(chosen), 1);
    if (kind === "mishap")
      MISHAPS[action.mishap](world, {
        ...action,
        pod,
        isIdle: tasks.length === 0,
        isUp: pod && isFree && !pod.startingSince,
      });
    if (kind === "mishap" && action.mishap === "reboot") tasks.length = 0;
    const isTooSlow = ({ startingSince }) => world.uptime + action.seconds - startingSince > KUBELET_PATIENCE_SECONDS;
    if (kind === "wait" && tasks.length === 0 && ![...world.pods.values()].some(isTooSlow))
      letTimePass(world, action.seconds);
    return undefined;
  }
  for (const action of actions) {
    letTimePass(world);
    const task = begin(action);
    if (task) await advance(task, action.steps);
  }
  while (tasks.length > 0) await advance(tasks.at(-1), Number.POSITIVE_INFINITY);

  const alone = async () => letTimePass(world);
  const healthySweep = () => commands.sweep(alone, { thorough: true, collectAll: true });
  if (world.needsSweep) await healthySweep();
  for (const check of [checkLivePods, checkLiveElements]) check(world, "once all calls have returned");

  // Its pods run, beside what is left of the dead ones.
  const inUse = [...world.pods.values()].map(({ netns }) => netns);
  for (const pod of world.pods.values()) runtimes.run(pod);
  if (inUse.length > 0 && world.namespaces.some((netns) => netns.id && !inUse.includes(netns))) {
    letTimePass(world, 130);
    checkNoUnsureOwnerBlocks(world, await healthySweep());
  }

  // The node settles: its pods are recorded, and what is left of the dead ones ends without a DEL.
  // A pause process whose recorded interface was taken away may linger, and must not keep that interface's rules.
  // Rules that came back after their record had gone are another matter: by all that is left, that pod runs.
  const cameBack = ({ id }) =>
    world.journal.some((entry) => entry.id === id && ["put-back", "repair"].includes(entry.event));
  for (const netns of world.namespaces)
    if (netns.id && !inUse.includes(netns) && (!netns.mayLinger || cameBack(netns))) runtimes.destroy(netns);
  for (const slot of world.pods.keys()) await runtimes.check(alone, { slot });
  for (const pod of world.pods.values()) {
    const [iface] = pod.netns.interfaces;
    if (iface) iface.isOrdinary = climate.second !== "same" && !pod.isGuest && !iface.isRenumbered;
  }
  letTimePass(world, 130);
  await healthySweep();
  for (const check of [checkLivePods, checkLiveElements]) check(world, "after a healthy sweep");
  const isEveryoneKnown = [...world.pods.values()].every(({ netns }) => isAt(netns, netns.path));
  // Without a link, a pod that was added from another PID namespace can be found dead only from the initial one.
  const isOutOfSight =
    climate.inContainer &&
    climate.faults.includes("blind") &&
    (climate.main === "macvlan" || climate.second !== "none");
  // A cached result has no birth time by which to tell its process from a stranger that has the same PID.
  const isPidReused =
    world.cache.size > 0 && climate.runtimes.includes("docker") && climate.mishaps.includes("stranger");
  if (isEveryoneKnown && !isOutOfSight && !isPidReused)
    for (const check of [checkNothingDeadIsLeft, checkNoDeadElementIsLeft]) check(world);
  const events = world.journal.map(({ event, code }) => (event === "remove" ? `remove: ${code}` : event));
  return { violations: world.violations, events: [...events, ...world.events] };
}
