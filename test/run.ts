// `npm test`: installs what is missing, runs vitest with our arguments, and closes with the count.
import { spawnSync } from "node:child_process";
import { existsSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { ROOT, TOOLS } from "./support/paths.ts";
import { prepareEverything } from "./support/prerequisites.ts";

prepareEverything();
const results = join(TOOLS, "results.json");
rmSync(results, { force: true });
const vitest = [
  join(ROOT, "node_modules/vitest/vitest.mjs"),
  "run",
  "--reporter=default",
  "--reporter=json",
  `--outputFile=${results}`,
];
const { status } = spawnSync(process.execPath, [...vitest, ...process.argv.slice(2)], { cwd: ROOT, stdio: "inherit" });

const files = existsSync(results) ? JSON.parse(readFileSync(results, "utf8")).testResults : [];
const isFiltered = process.argv.includes("-t");
const outcomes = files
  .flatMap((file) => (file.assertionResults.length > 0 ? file.assertionResults : [file]))
  .filter((test) => !(isFiltered && test.status === "skipped"));
const passed = outcomes.filter((test) => test.status === "passed").length;
// A test that was skipped, or a file that did not load, counts as failed.
const failed = Math.max(outcomes.length - passed, status === 0 ? 0 : 1);
console.log(`${passed} passed, ${failed} failed`);
process.exit(failed === 0 ? 0 : 1);
