// Usage: worker.ts JSON. Plays histories in a process of its own, where a mutant can replace a line of the source.
import { registerHooks } from "node:module";
import fc from "fast-check";
import { RACES } from "./races.ts";

const { numRuns, seed, mutant, sharesRules = mutant?.sharesRules } = JSON.parse(process.argv[2]);
if (mutant) {
  registerHooks({
    load(url, context, next) {
      const loaded = next(url, context);
      if (!url.endsWith(`/src/${mutant.file}`)) return loaded;
      const source = String(loaded.source);
      if (source.split(mutant.original).length !== 2)
        throw new Error(`${mutant.file} does not have this once: ${mutant.original}`);
      return { ...loaded, source: source.replace(mutant.original, () => mutant.mutation) };
    },
  });
}
const [{ histories, historiesWithSharedRules }, { play }] = await Promise.all([
  import("./histories.ts"),
  import("./play.ts"),
]);

const seen = {};
const holds = fc.asyncProperty(sharesRules ? historiesWithSharedRules : histories, async (history) => {
  const { violations, events } = await play(history);
  for (const event of events) seen[event] = (seen[event] ?? 0) + 1;
  const relevant = violations.filter((violation) => new RegExp(`^${mutant?.invariant ?? ""}`).test(violation));
  if (relevant.length > 0) throw new Error(relevant.join("\n"));
});
const result = await fc.check(holds, {
  numRuns,
  seed,
  examples: RACES.filter(({ climate }) => !climate.sharesRules === !sharesRules).map((race) => [race]),
  endOnFailure: Boolean(mutant),
});
const violation = result.errorInstance?.message;
const history = result.counterexample?.[0];
console.log(JSON.stringify({ played: result.numRuns, seen, violation, history }));
