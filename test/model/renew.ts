// `npm run renew:counterexamples`: searches anew for each mutant that its stored history no longer catches.
import { SEED } from "../support/sizes.ts";
import { examinerOf, readCounterexamples, writeCounterexamples } from "./counterexamples.ts";
import { MUTANTS } from "./mutants.ts";
import { searchWithout } from "./mutate.ts";
import { shrink } from "./shrink.ts";

async function counterexampleTo(rule, stored) {
  const examine = await examinerOf(rule);
  if (!(await examine(stored))) return stored;
  const { history, played } = await searchWithout(rule, SEED);
  if (!history) throw new Error(`none of ${played} histories catches it. LEDGER_SEED chooses others.`);
  const objection = await examine(history);
  if (objection) throw new Error(`${objection}: ${JSON.stringify(history)}`);
  // An action that lacks a field which it needs makes `play` throw.
  const shrunk = await shrink(history, async (simpler) => !(await examine(simpler).catch(String)));
  console.log(`without ${rule}: caught after ${played} histories, in ${shrunk.actions.length} actions`);
  return shrunk;
}

const stored = readCounterexamples();
for (const rule of Object.keys(MUTANTS)) {
  try {
    stored.set(rule, await counterexampleTo(rule, stored.get(rule)));
  } catch (error) {
    console.error(`without ${rule}: ${error.message}`);
    process.exitCode = 1;
  }
  // After each, so that an interrupted run keeps what it has found.
  writeCounterexamples(Object.keys(MUTANTS).flatMap((name) => (stored.has(name) ? [[name, stored.get(name)]] : [])));
}
