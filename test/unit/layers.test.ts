// The linter is what keeps the layers, so a rule of its that no longer bites must not go unnoticed.
import { cpSync, mkdirSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { useDirectory } from "../support/fixture.ts";
import { ROOT } from "../support/paths.ts";
import { run } from "../support/processes.ts";

async function lint(path, source) {
  const dir = useDirectory();
  for (const file of ["biome.json", "build/purity.grit", ".gitignore"]) cpSync(join(ROOT, file), join(dir, file));
  mkdirSync(dirname(join(dir, path)), { recursive: true });
  writeFileSync(join(dir, path), source);
  const { stdout } = await run([join(ROOT, "node_modules/.bin/biome"), "lint", "--reporter=github", path], {
    cwd: dir,
  });
  return [...stdout.matchAll(/^::error title=([^,]+)/gm)].map(([, rule]) => rule.split("/").at(-1));
}

test.for([
  ["src/sweep/a.ts", 'import "../verdict/judge.ts";', []],
  ["src/verdict/a.ts", 'import "./witnesses/call.ts";\nimport "../store/record.ts";', []],
  ["src/store/a.ts", 'import "../netns/links.ts";', ["noRestrictedImports"]],
  ["src/cli/commands/a.ts", 'await import("../../plugin/add.ts");', ["noRestrictedImports"]],
  ["src/plugin/a.ts", 'await import("../kube/api.ts");', ["noRestrictedImports"]],
  ["src/sweep/a.ts", 'await import("../kube/api.ts");', ["noRestrictedImports"]],
  ["src/verdict/a.ts", 'import "node:fs";', ["plugin"]],
  ["src/verdict/a.ts", 'import "../store/journal.ts";', ["plugin"]],
  ["src/verdict/a.ts", 'await import("./judge.ts");', ["plugin"]],
  ["src/verdict/a.ts", "export const now = Date.now();", ["plugin"]],
  ["src/verdict/a.ts", "export const { pid } = process;", ["noRestrictedGlobals"]],
  [
    "src/trace/a.ts",
    'import "../verdict/judge.ts";\nimport type { A } from "../netns/routes.ts";\nexport type B = A;',
    [],
  ],
  ["src/trace/a.ts", 'import "../netns/routes.ts";', ["plugin"]],
  ["src/doctor/checks/a.ts", 'import "../../snapshot/sources.ts";', ["plugin"]],
  ["src/doctor/checks/a.ts", 'export * from "node:fs";', ["plugin"]],
  ["src/snapshot/a.ts", 'import "node:fs";', []],
  ["src/store/record.ts", 'import "./journal.ts";', ["plugin"]],
])("in %s, the linter answers `%s` with %j", async ([path, source, rules]) => {
  expect(await lint(path, source)).toEqual(rules);
});
