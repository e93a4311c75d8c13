import { readdirSync, readFileSync, realpathSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import manifest from "../../package.json";
import { expectToRescue, inDirectory, repository } from "../support/checkout.ts";
import { useDirectory } from "../support/fixture.ts";

async function expectGlobalInstall(source) {
  const prefix = useDirectory();
  await inDirectory(prefix, "npm", "install", "--global", "--prefix", prefix, source);
  const home = join(prefix, "lib/node_modules", manifest.name);
  expect([realpathSync(join(prefix, "bin/ledger")), readdirSync(home)]).toEqual([
    join(home, "build/dist/ledger"),
    expect.not.arrayContaining(["node_modules"]),
  ]);
  expect(readFileSync(join(home, "build/dist/THIRD-PARTY-NOTICES"), "utf8")).toMatch(/Bun runtime.*\nzod \d/s);
  await expectToRescue(() => [join(prefix, "bin/ledger")]);
}

test("a global install of npm pack's tarball gives a working ledger, its notices, and no other package", async () => {
  const checkout = await repository();
  await inDirectory(checkout, "npm", "pack");
  await expectGlobalInstall(join(checkout, `${manifest.name}-${manifest.version}.tgz`));
});

test("so does one of a git URL", async () => {
  await expectGlobalInstall(`git+file://${await repository()}`);
});
