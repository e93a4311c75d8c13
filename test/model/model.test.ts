// Runs only with LEDGER_SOAK or LEDGER_HISTORIES: see vitest.config.ts.

import { availableParallelism } from "node:os";
import { expect, test } from "vitest";
import { REASON_CODES } from "../../src/verdict/reason.ts";
import { LONG, reportFigures, SEED, sized } from "../support/sizes.ts";
import { inWorker } from "./in-worker.ts";
import { MUTANTS } from "./mutants.ts";

const TOTAL = Number(process.env.LEDGER_HISTORIES ?? 1_000_000);
/** Small enough that a violation shows within minutes, and is not held back by the other workers. */
const SHARE = Math.min(20_000, Math.ceil(TOTAL / 2));
const SEARCH = { timeout: Math.max(LONG.timeout, TOTAL * 100) };

const DOCKERS_PROOFS = ["port-taken", "unpublished"];

test("no history breaks an invariant", SEARCH, async () => {
  const seeds = Array.from({ length: Math.ceil(TOTAL / SHARE) }, (_, index) => SEED * 1000 + index);
  const seen = {};
  async function work() {
    for (let seed = seeds.shift(); seed !== undefined; seed = seeds.shift()) {
      const result = await inWorker("search", { numRuns: SHARE, seed });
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
    expect.arrayContaining([
      ...REASON_CODES.dead.filter((code) => !DOCKERS_PROOFS.includes(code)).map((code) => `remove: ${code}`),
      ...writes,
    ]),
  );
  reportFigures(`${TOTAL} histories: ${JSON.stringify(seen)}`);
});

test("no history breaks one where pods share rules", SEARCH, async () => {
  // About one history in 2,000 reaches `own-del`.
  const numRuns = Math.max(20_000, Math.ceil(TOTAL / 10));
  const { violation, history, seen } = await inWorker("search", { numRuns, seed: SEED, sharesRules: true });
  expect(violation, JSON.stringify(history)).toBeUndefined();
  expect(Object.keys(seen)).toEqual(
    expect.arrayContaining(["remove: own-del", "remove: link-gone", "put-back", "undo"]),
  );
  reportFigures(`${numRuns} histories with shared rules: ${JSON.stringify(seen)}`);
});

test("no history breaks one under Docker", SEARCH, async () => {
  const numRuns = Math.max(3000, Math.ceil(TOTAL / 10));
  const { violation, history, seen } = await inWorker("search", { numRuns, seed: SEED, docker: true });
  expect(violation, JSON.stringify(history)).toBeUndefined();
  expect(Object.keys(seen)).toEqual(
    expect.arrayContaining([...DOCKERS_PROOFS.map((code) => `remove: ${code}`), "put-back", "reorder"]),
  );
  reportFigures(`${numRuns} histories under Docker: ${JSON.stringify(seen)}`);
});

// Outside the soak, test/unit/model.test.ts replays a stored history for each.
const SEARCHED_ANEW = sized([], Object.keys(MUTANTS));

test.concurrent.for(SEARCHED_ANEW)("a search catches a product without %s", LONG, async (rule, { expect }) => {
  const { violation, played } = await inWorker("searchWithout", rule, SEED);
  expect(violation).toMatch(new RegExp(`^${MUTANTS[rule].invariant}`));
  reportFigures(`without ${rule}: caught after ${played} histories`);
});
