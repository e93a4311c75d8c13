import { cpSync, existsSync, mkdirSync, readdirSync, realpathSync, symlinkSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import manifest from "../../package.json";
import { useDirectory, useNode } from "../support/fixture.ts";
import { ROOT } from "../support/paths.ts";
import { run, succeed } from "../support/processes.ts";

const SLOW = 600_000;

/** As a user's shell has it: without what `npm test` adds, such as this checkout's own Node. */
const env = {
  ...Object.fromEntries(
    Object.entries(process.env).filter(
      ([name]) => !/^(npm_(package|lifecycle|config_local_prefix)|NODE_ENV|INIT_CWD)/.test(name),
    ),
  ),
  PATH: process.env.PATH.split(":")
    .filter((dir) => !dir.includes("node_modules"))
    .join(":"),
};
const inDirectory = (cwd, ...command) => succeed(run(command, { cwd, env }));

async function expectToRescue(binary) {
  const node = await useNode({ installed: false });
  await node.deadPod("old", { ports: [80] });
  await node.startPod("new", { ports: [80] });
  expect(await node.must([binary, "gc"])).toContain("Removed the rules of 1 owner");
  expect(await node.answer(80)).toBe("new");
}

/** A repository of the working tree, so that the test sees changes that are not committed yet. */
async function repository() {
  const dir = useDirectory();
  const files = (
    await inDirectory(ROOT, "git", "-c", "safe.directory=*", "ls-files", "-zco", "--exclude-standard")
  ).split("\0");
  for (const file of files.filter((name) => name && existsSync(join(ROOT, name)))) {
    mkdirSync(dirname(join(dir, file)), { recursive: true });
    cpSync(join(ROOT, file), join(dir, file));
  }
  for (const args of [
    ["init"],
    ["add", "."],
    ["-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m", "Test"],
  ]) {
    await inDirectory(dir, "git", ...args);
  }
  return dir;
}

test("the release has both architectures with their checksums, and each binary runs", { timeout: SLOW }, async () => {
  await inDirectory(ROOT, "npm", "run", "release");
  const [release, dir] = [join(ROOT, "build/dist/release"), useDirectory()];
  const [amd64, arm64] = ["amd64", "arm64"].map((architecture) => `ledger-${manifest.version}-linux-${architecture}`);
  expect(await inDirectory(release, "sha256sum", "--check", "SHA256SUMS")).toBe(
    `${amd64}.tar.gz: OK\n${arm64}.tar.gz: OK\n`,
  );
  for (const name of [amd64, arm64]) await inDirectory(dir, "tar", "-xzf", join(release, `${name}.tar.gz`));
  expect(readdirSync(join(dir, arm64))).toEqual(expect.arrayContaining(["LICENSE", "THIRD-PARTY-NOTICES", "deploy"]));

  const emulated = run(["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", join(dir, arm64, "ledger")], {
    env: { ...env, CNI_COMMAND: "VERSION" },
  });
  expect(JSON.parse(await succeed(emulated)).supportedVersions).toContain("1.1.0");
  await expectToRescue(join(dir, amd64, "ledger"));
});

test("the tarball of npm pack installs a working ledger", { timeout: SLOW }, async () => {
  const [dir, checkout] = [useDirectory(), await repository()];
  symlinkSync(join(ROOT, "node_modules"), join(checkout, "node_modules"));
  await inDirectory(checkout, "npm", "pack", "--pack-destination", dir);
  await inDirectory(dir, "npm", "install", "--global", "--prefix", dir, `./cni-ledger-${manifest.version}.tgz`);
  expect(realpathSync(join(dir, "bin/ledger"))).not.toContain(ROOT);
  await expectToRescue(join(dir, "bin/ledger"));
});

test("npm install of a git URL installs a working ledger", { timeout: SLOW }, async () => {
  const dir = useDirectory();
  await inDirectory(dir, "npm", "install", "--prefix", dir, `git+file://${await repository()}`);
  await expectToRescue(join(dir, "node_modules/.bin/ledger"));
});
