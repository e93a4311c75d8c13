// The bystander test: beside ledger, no operation fails that succeeds without it, and each running container answers.

import { expect, onTestFinished } from "vitest";
import { eventually } from "../processes.ts";
import { reportFigures, SEED, sized } from "../sizes.ts";
import { useControl } from "./control.ts";
import { describeFailure, describeStep } from "./failure.ts";
import { slowFirewall } from "./firewall.ts";
import { isServing, planRounds, portOf } from "./plan.ts";
import { startProbes } from "./probes.ts";
import { startSweepers } from "./sweepers.ts";

/** On a busy machine with cgroup v1, runc sometimes gives up on freezing a container. */
const retryingPause = (adapter) => async (setup) => {
  const { operations, ...runtime } = await adapter(setup);
  const pause = (container) => eventually("it is paused", () => operations.pause(container).then(() => true));
  return { ...runtime, operations: { ...operations, pause } };
};

/** Nobody operates on it, so it must answer at every moment. `judge` ends the probing. */
async function startResident({ node, operations }, probes, port) {
  const resident = { name: "resident", ports: [`${port}:80`] };
  await operations.run(resident);
  await probes.untilAnswers(resident);
  let stopProbing = node.keepProbing({ [port]: resident.name });
  const judge = async () => expect((await stopProbing()).failures.join()).toBe("");
  async function exemptDuring(action) {
    await judge();
    await action();
    await probes.untilAnswers(resident);
    stopProbing = node.keepProbing({ [port]: resident.name });
  }
  return { judge, exemptDuring };
}

/**
 * `adapter({ installed })` starts the runtime. It resolves with the `node`, the `operations` of plan.ts that the runtime
 * has, and `restartDaemon` if it has one, with `restartClosesPorts` if that does so by itself. An operation takes a container, on which it may note what it needs later.
 * `quick` is the number of operations outside a soak, and `lanes` how many containers are operated on at once.
 */
export async function playBystander(adapter, { quick, lanes }) {
  const startRuntime = retryingPause(adapter);
  const count = Number(process.env.LEDGER_OPERATIONS ?? sized(quick, 2000));
  const runtime = await startRuntime({ installed: true });
  const { node, operations, restartDaemon, restartClosesPorts } = runtime;
  const rounds = planRounds({ seed: SEED, count, lanes, supported: Object.keys(operations) });
  const ended = new AbortController();
  const probes = startProbes(node, [...Array(lanes).keys()].map(portOf), ended.signal);
  const failsWithoutUs = useControl(startRuntime);
  const serving = new Set();
  const paused = new Set();
  const failures = [];
  const ownFailures = [];
  onTestFinished(async () => {
    ended.abort();
    // Under cgroup v1 not even SIGKILL ends a frozen process, so the node could not stop.
    await Promise.all([...paused].map(operations.unpause));
  });

  /** The first failure ends all lanes. `step` is given if the runtime may have failed by itself. */
  async function attempt(what, action, step) {
    if (ended.signal.aborted) return;
    try {
      await action();
    } catch (error) {
      const failure = await describeFailure(node, what, error);
      if (step && (await failsWithoutUs(step, error))) return ownFailures.push(`${step.operation} when ${step.from}`);
      failures.push(failure);
      ended.abort();
    }
  }

  async function playStep(step) {
    const { operation, container, to } = step;
    const what = describeStep(step);
    if (serving.delete(container)) await attempt(`before ${what}`, () => probes.stillAnswers(container));
    async function operate() {
      await operations[operation](container);
      if (to === "paused") paused.add(container);
      else paused.delete(container);
    }
    await attempt(what, operate, step);
    if (!isServing(to)) return;
    await attempt(`after ${what}`, () => probes.untilAnswers(container));
    serving.add(container);
  }

  async function playLane(steps) {
    for (const step of steps) await playStep(step);
  }

  const resident = await startResident(runtime, probes, portOf(lanes));
  const stalls = slowFirewall(node);
  const sweepers = await startSweepers(node);
  const started = performance.now();
  for (const [index, round] of rounds.entries()) {
    const restart = restartClosesPorts ? () => resident.exemptDuring(restartDaemon) : restartDaemon;
    if (index > 0 && restart) await attempt(`the daemon's restart before round ${index + 1}`, restart);
    await Promise.all(round.map(playLane));
    await attempt(`after round ${index + 1}`, () => Promise.all([...serving].map(probes.stillAnswers)));
  }
  await attempt("the resident container", resident.judge);

  if (failures.length > 0) expect.fail(failures.join("\n\n"));
  expect([sweepers.isWatching(), sweepers.successfulGcs() > 0]).toEqual([true, true]);
  reportFigures(
    `${count} operations in ${Math.round((performance.now() - started) / 1000)} s, beside ${sweepers.successfulGcs()} ` +
      `runs of gc, with ${stalls()} stalled deletions. ${ownFailures.length} failed as they do without ledger: ` +
      `${[...new Set(ownFailures)].join(", ") || "none"}`,
  );
}
