// Usage: run.ts SUITE [--prepare-only | VITEST ARGUMENTS].
// Installs what the suite lacks, runs it, and closes with the count.

import { spawnSync } from "node:child_process";
import { existsSync, mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { ROOT } from "./support/paths.ts";
import { prepareCluster, prepareRelease, prepareTests, prepareVm } from "./support/prerequisites.ts";

const SUITES = {
  unit: { projects: ["unit"] },
  main: { projects: ["unit", "e2e", "load", "alone"], prepare: prepareTests },
  cluster: { projects: ["cluster"], prepare: prepareCluster },
  fleet: { projects: ["fleet"], prepare: prepareCluster },
  release: { projects: ["release"], prepare: prepareRelease },
  vm: { projects: ["vm"], prepare: prepareVm },
};
const [suite, ...args] = process.argv.slice(2);
const { projects, prepare } = SUITES[suite];
prepare?.();
if (args.includes("--prepare-only")) process.exit(0);

const scratch = mkdtempSync(join(tmpdir(), "ledger-results-"));
const results = join(scratch, "results.json");
const vitest = [
  ...[join(ROOT, "node_modules/vitest/vitest.mjs"), "run", ...projects.map((name) => `--project=${name}`)],
  ...["--reporter=default", "--reporter=json", `--outputFile=${results}`],
  // Or a run as root would leave a cache that the next one, without root, cannot write.
  ...["--no-cache", "--configLoader=native"],
];
const { status } = spawnSync(process.execPath, [...vitest, ...args], { cwd: ROOT, stdio: "inherit" });

const files = existsSync(results) ? JSON.parse(readFileSync(results, "utf8")).testResults : [];
rmSync(scratch, { recursive: true });
const isFiltered = args.includes("-t");
const outcomes = files
  .flatMap((file) => (file.assertionResults.length > 0 ? file.assertionResults : [file]))
  .filter((test) => !(isFiltered && test.status === "skipped"));
const passed = outcomes.filter((test) => test.status === "passed").length;
// A test that was skipped, or a file that did not load, counts as failed.
const failed = Math.max(outcomes.length - passed, status === 0 ? 0 : 1);
console.log(`${passed} passed, ${failed} failed`);
process.exit(failed === 0 ? 0 : 1);
