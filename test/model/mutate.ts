// Loads copies of the product side by side in one process, each with its own mutant. Needs Node's own loader, not Vitest's.
import { readFileSync } from "node:fs";
import { registerHooks, stripTypeScriptTypes } from "node:module";
import { MUTANTS } from "./mutants.ts";
import { search } from "./search.ts";

/** A module's URL names its mutant in the query, and passes it on to all that it imports from this project. */
const ruleOf = (url) => new URL(url).searchParams.get("without");
const without = (rule, url) => `${url}?${new URLSearchParams({ without: rule })}`;

/** Stripping the types takes most of the time, and all files but one are the same in each copy. */
const stripped = new Map();
const strip = (source) => stripped.get(source) ?? stripped.set(source, stripTypeScriptTypes(source)).get(source);

function mutated(source, { file, original, mutation }) {
  if (source.split(original).length !== 2) throw new Error(`${file} does not have this once: ${original}`);
  return source.replace(original, () => mutation);
}

registerHooks({
  resolve(specifier, context, next) {
    const rule = specifier.endsWith(".ts") && ruleOf(context.parentURL);
    if (!rule) return next(specifier, context);
    return { url: without(rule, new URL(specifier, context.parentURL)), shortCircuit: true };
  },
  load(url, context, next) {
    const mutant = MUTANTS[ruleOf(url)];
    if (!mutant) return next(url, context);
    const location = new URL(url);
    const source = readFileSync(location, "utf8");
    const isTarget = location.pathname.endsWith(`/src/${mutant.file}`);
    return { format: "module", source: strip(isTarget ? mutated(source, mutant) : source), shortCircuit: true };
  },
});

/** `play` on the product without one rule. It returns only the violations that the mutant is meant to cause. */
export async function playerWithout(rule) {
  const { play } = await import(without(rule, import.meta.resolve("./play.ts")));
  const expected = new RegExp(`^${MUTANTS[rule].invariant}`);
  return async (history) => {
    const { violations, events } = await play(history);
    return { violations: violations.filter((violation) => expected.test(violation)), events };
  };
}

export async function searchWithout(rule, seed) {
  const { sharesRules, docker } = MUTANTS[rule];
  return search(await playerWithout(rule), { numRuns: 100_000, seed, sharesRules, docker, endOnFailure: true });
}
