// Usage: worker.ts JSON. Does one job of the model under Node's own loader, which mutants need, and on a core of its own.
import { examinerOf, readCounterexamples } from "./counterexamples.ts";
import { MUTANTS } from "./mutants.ts";
import { searchWithout } from "./mutate.ts";
import { play } from "./play.ts";
import { search } from "./search.ts";

const JOBS = {
  search: (request) => search(play, request),
  searchWithout,
  /** For each mutant, "caught" or why it is not. */
  async replay() {
    const stored = readCounterexamples();
    const outcomes = {};
    for (const rule of Object.keys(MUTANTS)) {
      const objection = await examinerOf(rule)
        .then((examine) => examine(stored.get(rule)))
        .catch(String);
      outcomes[rule] = objection ?? "caught";
    }
    return outcomes;
  },
};

const [job, ...args] = JSON.parse(process.argv[2]);
console.log(JSON.stringify(await JOBS[job](...args)));
