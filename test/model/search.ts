// Plays the known races, and then random histories, until one breaks an invariant.
import fc from "fast-check";
import { dockerHistories } from "./docker.ts";
import { histories, historiesWithSharedRules } from "./histories.ts";
import { RACES } from "./races.ts";

/** `seen` counts the events of all histories. `endOnFailure` skips fast-check's shrinking. */
export async function search(play, { numRuns, seed, sharesRules, docker, endOnFailure }) {
  const seen = {};
  const ofCni = sharesRules ? historiesWithSharedRules : histories;
  const holds = fc.asyncProperty(docker ? dockerHistories : ofCni, async (history) => {
    const { violations, events } = await play(history);
    for (const event of events) seen[event] = (seen[event] ?? 0) + 1;
    if (violations.length > 0) throw new Error(violations.join("\n"));
  });
  const isOfThisKind = ({ climate }) => !climate.docker === !docker && !climate.sharesRules === !sharesRules;
  const races = RACES.filter(isOfThisKind).map((race) => [race]);
  const result = await fc.check(holds, { numRuns: races.length + numRuns, seed, examples: races, endOnFailure });
  return {
    played: result.numRuns,
    seen,
    violation: result.errorInstance?.message,
    history: result.counterexample?.[0],
  };
}
