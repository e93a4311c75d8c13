import { readdirSync, readFileSync, realpathSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import manifest from "../../package.json";
import { expectToRescue, inDirectory, repository } from "../support/checkout.ts";
import { useDirectory } from "../support/fixture.ts";
import { isSoak } from "../support/sizes.ts";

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

test("a global install of a git URL gives a working ledger, its notices, and no other package", async () => {
  await expectGlobalInstall(`git+file://${await repository()}`);
});

// For a git URL, npm also runs `prepare` and packs the same files.
if (isSoak) {
  test("so does one of npm pack's tarball", async () => {
    const checkout = await repository();
    await inDirectory(checkout, "npm", "pack");
    await expectGlobalInstall(join(checkout, `${manifest.name}-${manifest.version}.tgz`));
  });
}
