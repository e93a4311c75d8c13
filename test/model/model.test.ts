import { cpSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { expect, onTestFinished, test } from "vitest";
import { ROOT, TOOLS } from "../support/paths.ts";
import { LONG, reportFigures, SEED, sized } from "../support/sizes.ts";
import { histories, play } from "./history.ts";

const load = async (src) => ({
  ...(await import(join(src, "sweep/sweep.ts"))),
  ...(await import(join(src, "sweep/put-back.ts"))),
});

test("no history costs a live pod its rules, and one healthy sweep settles each", LONG, async () => {
  const product = await load(join(ROOT, "src"));
  const [numRuns, seen] = [sized(5000, 100_000), { remove: 0, "remove-failed": 0, "put-back": 0, add: 0 }];
  const holds = fc.asyncProperty(histories, async (history) => {
    const { violations, events } = await play(product, history);
    for (const event of events) seen[event]++;
    if (violations.length > 0) throw new Error(violations.join("\n"));
  });
  await fc.assert(holds, { numRuns, seed: SEED });
  // The histories must have reached the races that they are there for.
  expect(Math.min(...Object.values(seen))).toBeGreaterThan(0);
  reportFigures(`${numRuns} histories: ${JSON.stringify(seen)}`);
});

const EVIDENCE_FIRST = `
  const early = { ...node };
  for (const look of ["readLedger", "readLeases", "readLinks", "glance", "surveyNamespaces", "askRuntimes"]) {
    const seen = node[look]();
    await seen.catch(() => undefined);
    early[look] = () => seen;
  }
  node = early;
  const rules = await node.readRules();`;

test.each([
  ["the veto", "../verdict/judge.ts", "if (death && !life)", "if (death)", /lost a rule|lacks its rules/],
  [
    "reading rules first",
    "survey.ts",
    "const rules = await node.readRules();",
    EVIDENCE_FIRST,
    /lost a rule|lacks its rules/,
  ],
  ["the second look", "sweep.ts", "if (await lookAgain(node, reviewable, options, outcome))", "", /lacks its rules/],
])("the model catches a product without %s", LONG, async (name, file, original, mutation, symptom) => {
  const src = join(TOOLS, "mutants", name.replaceAll(" ", "-"));
  cpSync(join(ROOT, "src"), src, { recursive: true });
  onTestFinished(() => rmSync(src, { recursive: true }));
  const path = join(src, "sweep", file);
  expect(readFileSync(path, "utf8")).toContain(original);
  writeFileSync(path, readFileSync(path, "utf8").replace(original, mutation));

  const mutant = await load(src);
  const looksSafe = fc.asyncProperty(
    histories,
    async (history) => !symptom.test((await play(mutant, history)).violations.join()),
  );
  const { failed, numRuns, errorInstance } = await fc.check(looksSafe, {
    numRuns: 100_000,
    seed: SEED,
    endOnFailure: true,
  });
  expect([failed, errorInstance?.message]).toEqual([true, "Property failed by returning false"]);
  reportFigures(`without ${name}: caught after ${numRuns} histories`);
});
