import { cpSync, existsSync, mkdirSync, readdirSync, readFileSync, realpathSync, symlinkSync } from "node:fs";
import { dirname, join } from "node:path";
import { beforeAll, describe, expect, test } from "vitest";
import manifest from "../../package.json";
import { isWhole } from "../../src/host/seal.ts";
import { useDirectory, useNode } from "../support/fixture.ts";
import { CONFLIST } from "../support/node.ts";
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

describe("the release", { timeout: SLOW }, () => {
  const release = join(ROOT, "build/dist/release");
  const { version } = manifest;
  const [amd64, arm64] = ["amd64", "arm64"].map((architecture) => `ledger-${version}-linux-${architecture}`);
  beforeAll(() => inDirectory(ROOT, "npm", "run", "release"), SLOW);

  async function expectToRunOnArm(binary) {
    const emulated = run(["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", binary], {
      env: { ...env, CNI_COMMAND: "VERSION" },
    });
    expect([JSON.parse(await succeed(emulated)).supportedVersions, isWhole(binary)]).toEqual([
      expect.arrayContaining(["1.1.0"]),
      true,
    ]);
  }

  test("has a tarball for both architectures, and each binary runs", async () => {
    const dir = useDirectory();
    expect((await inDirectory(release, "sha256sum", "--check", "SHA256SUMS")).match(/: OK$/gm)).toHaveLength(8);
    for (const name of [amd64, arm64]) await inDirectory(dir, "tar", "-xzf", join(release, `${name}.tar.gz`));
    expect(readdirSync(join(dir, arm64))).toEqual(expect.arrayContaining(["LICENSE", "THIRD-PARTY-NOTICES", "deploy"]));
    await expectToRunOnArm(join(dir, arm64, "ledger"));
    await expectToRescue(join(dir, amd64, "ledger"));
  });

  test("has an image for arm64, whose programs run", async () => {
    const dir = useDirectory();
    await inDirectory(dir, "tar", "-xf", join(release, `${arm64}-image.tar`));
    await inDirectory(dir, "tar", "-xf", "layer.tar");
    const json = (name) => JSON.parse(readFileSync(join(dir, name), "utf8"));
    expect([json("manifest.json")[0].RepoTags, json("config.json").architecture]).toEqual([
      [`localhost/ledger:${version}`],
      "arm64",
    ]);
    await expectToRunOnArm(join(dir, "ledger"));
    expect(await inDirectory(dir, "qemu-aarch64", "bin/sh", "-c", "echo $((6 * 7))")).toBe("42\n");
  });

  test("has packages for arm64", async () => {
    const dir = useDirectory();
    await inDirectory(dir, "dpkg-deb", "--extract", join(release, `cni-ledger_${version}_arm64.deb`), ".");
    await expectToRunOnArm(join(dir, "usr/bin/ledger"));
    const rpm = join(release, `cni-ledger-${version}-1.aarch64.rpm`);
    expect(await inDirectory(dir, "rpm", "--dbpath", dir, "-qp", "--queryformat", "%{ARCH}", rpm)).toBe("aarch64");
  });

  test.each([
    [
      ".deb",
      ["dpkg", "--force-depends", "--install", join(release, `cni-ledger_${version}_amd64.deb`)],
      ["dpkg", "--remove", "cni-ledger"],
    ],
    [
      ".rpm",
      ["rpm", "--nodeps", "--install", join(release, `cni-ledger-${version}-1.x86_64.rpm`)],
      ["rpm", "--erase", "cni-ledger"],
    ],
  ])("has a %s that changes nothing by itself, and whose removal breaks no pod", async (_, install, remove) => {
    const node = await useNode({ installed: false });
    node.write("/var/lib/dpkg/status", "");
    const original = node.read(CONFLIST);
    await node.must(install);
    expect(await node.must(["ledger", "--verify"])).toContain("whole");
    expect([node.read(CONFLIST), await node.must(["find", "/etc/systemd", "-name", "ledger*"])]).toEqual([
      original,
      "",
    ]);
    expect((await node.run(["systemd-analyze", "verify", "ledger.service", "ledger.timer"])).stderr).not.toContain(
      "ledger",
    );
    await node.must(["test", "-s", "/usr/share/bash-completion/completions/ledger"]);

    // The plugin is only a link into the package, and this pod's DEL will replay a chain that names it.
    symlinkSync("/usr/bin/ledger", node.path("/opt/cni/bin/ledger"));
    await node.must(["ledger", "install", "--bin-dir", "/opt/cni/bin"]);
    node.conflist = JSON.parse(node.read(CONFLIST));
    const pod = await node.startPod("web", { ports: [80], idle: true });
    node.cache(pod);
    await node.must(remove);
    expect([node.read(CONFLIST), (await node.run(["test", "-e", "/usr/bin/ledger"])).status]).toEqual([original, 1]);
    expect(await node.cni("DEL", pod)).toBe("");
  });
});

test("the tarball of npm pack installs a working ledger", { timeout: SLOW }, async () => {
  const dir = useDirectory();
  const checkout = await repository();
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
