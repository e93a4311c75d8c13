import { availableParallelism } from "node:os";
import { join } from "node:path";
import { expect, test } from "vitest";
import { REASON_CODES } from "../../src/verdict/reason.ts";
import { run, succeed } from "../support/processes.ts";
import { LONG, reportFigures, SEED, sized } from "../support/sizes.ts";
import { MUTANTS } from "./mutants.ts";

const playHistories = async (request) =>
  JSON.parse(await succeed(run([process.execPath, join(import.meta.dirname, "worker.ts"), JSON.stringify(request)])));

/** Small enough that a violation shows within minutes, and is not held back by the other workers. */
const SHARE = sized(5000, 20_000);

test("no history breaks an invariant", { timeout: sized(LONG.timeout, 0) }, async () => {
  const total = sized(10_000, 1_000_000);
  const seeds = Array.from({ length: total / SHARE }, (_, index) => SEED * 1000 + index);
  const seen = {};
  async function work() {
    for (let seed = seeds.shift(); seed !== undefined; seed = seeds.shift()) {
      const result = await playHistories({ numRuns: SHARE, seed });
      expect(result.violation, `seed ${seed}: ${JSON.stringify(result.history)}`).toBeUndefined();
      for (const [event, times] of Object.entries(result.seen)) seen[event] = (seen[event] ?? 0) + times;
    }
  }
  await Promise.all(Array.from({ length: availableParallelism() }, work)).finally(() => seeds.splice(0));
  // The histories must have reached every proof of death, every kind of write, and the races.
  const writes = [
    "remove: forced",
    "remove-failed",
    "put-back",
    "undo",
    "reorder",
    "reorder-failed",
    "repair",
    "adopt",
    "served: ADD",
    "served: DEL",
  ];
  expect(Object.keys(seen)).toEqual(
    expect.arrayContaining([...REASON_CODES.dead.map((code) => `remove: ${code}`), ...writes]),
  );
  reportFigures(`${total} histories: ${JSON.stringify(seen)}`);
});

test("no history breaks one where pods share rules", { timeout: sized(LONG.timeout, 0) }, async () => {
  const numRuns = sized(3000, 100_000);
  const { violation, history, seen } = await playHistories({ numRuns, seed: SEED, sharesRules: true });
  expect(violation, JSON.stringify(history)).toBeUndefined();
  expect(Object.keys(seen)).toEqual(
    expect.arrayContaining(["remove: own-del", "remove: link-gone", "put-back", "undo"]),
  );
  reportFigures(`${numRuns} histories with shared rules: ${JSON.stringify(seen)}`);
});

test.concurrent.for(Object.keys(MUTANTS))("the model catches a product without %s", LONG, async (rule, { expect }) => {
  const { violation, played } = await playHistories({ numRuns: 100_000, seed: SEED, mutant: MUTANTS[rule] });
  expect(violation).toMatch(new RegExp(`^${MUTANTS[rule].invariant}`));
  reportFigures(`without ${rule}: caught after ${played} histories`);
});
