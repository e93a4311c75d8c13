import { readdirSync, readFileSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { ALL_ARCHITECTURES, ARCHITECTURES, HOST } from "../../build/architectures.ts";
import { programOf } from "../../build/toolchain.ts";
import manifest from "../../package.json";
import { isIntact } from "../../src/host/own-binary.ts";
import { linkToCopyOf, loaderOf } from "../../src/install/libc.ts";
import { makeBareRoot, podOn } from "../support/bare-root.ts";
import { expectToRescue, inDirectory, repository } from "../support/checkout.ts";
import { useDirectory, useNode } from "../support/fixture.ts";
import { unpackImage } from "../support/image.ts";
import { CONFLIST } from "../support/node.ts";
import { ROOT, TOOLS } from "../support/paths.ts";
import { run } from "../support/processes.ts";
import { isSoak } from "../support/sizes.ts";

const release = join(ROOT, "build/dist/release");
const { version } = manifest;
const BINARIES = ["ledger", "ledger-pkg"];
const DATED = ["env", "SOURCE_DATE_EPOCH=1700000000"];

beforeAll(() => inDirectory(ROOT, ...DATED, "npm", "run", "release"));

async function unpackTarball(binary, architecture, dir = useDirectory()) {
  await inDirectory(dir, "tar", "-xzf", join(release, `${binary}-${version}-linux-${architecture}.tar.gz`));
  return join(dir, `${binary}-${version}-linux-${architecture}`);
}

/** The binary in `dir`, on the C library beside it. */
const emulated = (dir, architecture, ...flags) => [
  `qemu-${ARCHITECTURES[architecture].gnu}`,
  ...flags,
  join(dir, "libc/ledger-ld.so"),
  "--library-path",
  join(dir, "libc"),
  join(dir, "ledger"),
  "--version",
];

if (isSoak) {
  test("a build in another directory, time zone and umask is the same byte for byte", async () => {
    const other = await repository();
    symlinkSync(TOOLS, join(other, "build/tools"));
    await inDirectory(other, "chmod", "-R", "go=", ".");
    await inDirectory(other, ...DATED, "TZ=Asia/Tokyo", "sh", "-c", "umask 077; npm run release");
    const sumsIn = (dir) => readFileSync(join(dir, "build/dist/release/SHA256SUMS"), "utf8");
    expect(sumsIn(other)).toBe(sumsIn(ROOT));
  });
}

test("each file of the release has a checksum, which holds", async () => {
  const checked = await inDirectory(release, "sha256sum", "--check", "SHA256SUMS");
  expect(checked.match(/: OK$/gm)).toHaveLength(readdirSync(release).length - 1);
});

test.for(BINARIES)(
  "the image of %s runs on both architectures, and rescues and installs without glibc",
  async (binary) => {
    const archive = join(release, `${binary}-${version}-image.tar`);
    const index = JSON.parse(await inDirectory(release, "skopeo", "inspect", "--raw", `oci-archive:${archive}`));
    expect(index.manifests.map(({ platform }) => platform.architecture)).toEqual(ALL_ARCHITECTURES);
    for (const architecture of ALL_ARCHITECTURES) {
      const dir = useDirectory();
      await unpackImage(archive, dir, architecture);
      expect(await inDirectory(dir, ...emulated(dir, architecture))).toBe(`ledger ${version}\n`);
      expect(await inDirectory(dir, `qemu-${ARCHITECTURES[architecture].gnu}`, "bin/sh", "-c", "echo $((6 * 7))")).toBe(
        "42\n",
      );
      const titleOf = (name) =>
        readFileSync(join(dir, "licenses/common-licenses", name), "utf8").match(/Version [\d.]+/)[0];
      expect(["GPL-2", "LGPL-2.1", "GPL-3"].map(titleOf)).toEqual(["Version 2", "Version 2.1", "Version 3"]);
    }
    const { node, ledger } = await expectToRescue(async (node) => podOn(node, await makeBareRoot(node), archive));
    await node.must([...ledger, "install"]);
    expect(await node.must(["chroot", join(node.dir, "bare"), "/opt/cni/bin/ledger", "--verify"])).toContain(
      "can work",
    );
  },
);

test("the tarball's binary rescues a node, and its script rescues and installs one without glibc", async () => {
  const dir = await unpackTarball("ledger", HOST);
  expect(readdirSync(dir)).toEqual(
    expect.arrayContaining(["LICENSE", "THIRD-PARTY-NOTICES", "LIBC-NOTICES", "common-licenses", "deploy"]),
  );
  await expectToRescue(() => [join(dir, "ledger")]);

  const { node, ledger } = await expectToRescue(async (node) => {
    const root = await makeBareRoot(node);
    await inDirectory(root, "cp", "-a", dir, "unpacked");
    await inDirectory(root, "install", "-D", "/bin/busybox", "bin/busybox");
    for (const applet of ["sh", "dirname", "readlink"]) symlinkSync("busybox", join(root, "bin", applet));
    symlinkSync("/unpacked/ledger-with-libc", join(root, "bin/ledger"));
    return ["chroot", root, "/bin/ledger"];
  });
  await node.must([...ledger, "install"]);
  expect(await node.must([...ledger.slice(0, 2), "/opt/cni/bin/ledger", "--verify"])).toContain("can work");
});

test.for([
  ["a CPU without SSE4.2", "amd64", ["-cpu", "core2duo"]],
  ["pages of 64 KiB", "arm64", ["-p", "65536"]],
])("with %s, only ledger-pkg starts", async ([, architecture, flags]) => {
  const starts = [];
  for (const binary of BINARIES) {
    const dir = await unpackTarball(binary, architecture);
    expect(isIntact(join(dir, "ledger"))).toBe(true);
    starts.push((await run(emulated(dir, architecture, ...flags), { cwd: dir })).status === 0);
  }
  expect(starts).toEqual([false, true]);
});

test.for(BINARIES)("%s for arm64 runs once it is pointed at its C library", async (binary) => {
  const dir = await unpackTarball(binary, "arm64");
  linkToCopyOf(join(dir, "libc"), join(dir, "ledger"));
  expect(await inDirectory(dir, "qemu-aarch64", join(dir, "ledger"), "--version")).toBe(`ledger ${version}\n`);
});

test("the SBOM has the version of each runtime and library, and of every package in the notices", async () => {
  const { bomFormat, components } = JSON.parse(readFileSync(join(release, `ledger-${version}.cdx.json`), "utf8"));
  const listed = components.map((component) => `${component.name} ${component.version}`);
  const notices = readFileSync(join(await unpackTarball("ledger", HOST), "THIRD-PARTY-NOTICES"), "utf8");
  const bun = (await inDirectory(ROOT, programOf("bun"), "--version")).trim();
  expect([bomFormat, listed]).toEqual([
    "CycloneDX",
    expect.arrayContaining([
      ...notices.match(/(?<=-{80}\n)\S+ \S+/g),
      `zod ${manifest.devDependencies.zod}`,
      ...ALL_ARCHITECTURES.map((architecture) => `${ARCHITECTURES[architecture].bun.name} ${bun}`),
      ...["node-linux-arm64", "libc6", "busybox-static"].map((name) => expect.stringMatching(`^${name} \\d`)),
    ]),
  ]);
});

test("the .deb passes lintian, and each package is of its architecture", async () => {
  const dir = useDirectory();
  const debOf = (architecture) => join(release, `cni-ledger_${version}_${architecture}.deb`);
  expect(await inDirectory(dir, "env", `TMPDIR=${dir}`, "lintian", "--fail-on=error", debOf(HOST))).not.toMatch(/^E:/m);
  for (const [architecture, { gnu, loader }] of Object.entries(ARCHITECTURES)) {
    await inDirectory(dir, "dpkg-deb", "--extract", debOf(architecture), ".");
    const rpm = join(release, `cni-ledger-${version}-1.${gnu}.rpm`);
    expect([
      loaderOf(join(dir, "usr/bin/ledger")),
      await inDirectory(dir, "rpm", "--dbpath", dir, "-qp", "--queryformat", "%{ARCH}", rpm),
    ]).toEqual([expect.stringContaining(loader), gnu]);
  }
});

test.each([
  [
    ".deb",
    ["dpkg", "--force-depends", "--install", join(release, `cni-ledger_${version}_${HOST}.deb`)],
    ["dpkg", "--remove", "cni-ledger"],
  ],
  [
    ".rpm",
    ["rpm", "--nodeps", "--install", join(release, `cni-ledger-${version}-1.${ARCHITECTURES[HOST].gnu}.rpm`)],
    ["rpm", "--erase", "cni-ledger"],
  ],
])("the %s changes nothing by itself, and its removal breaks no pod", async (_, install, remove) => {
  const node = await useNode({ installed: false });
  node.write("/var/lib/dpkg/status", "");
  const original = node.read(CONFLIST);
  await node.must(install);
  expect(await node.must(["ledger", "--verify"])).toContain("whole");
  expect([node.read(CONFLIST), await node.must(["find", "/etc/systemd", "-name", "ledger*"])]).toEqual([original, ""]);
  expect((await node.run(["systemd-analyze", "verify", "ledger.service", "ledger.timer"])).stderr).not.toContain(
    "ledger",
  );
  await node.must(["test", "-s", "/usr/share/bash-completion/completions/ledger"]);
  expect(await node.must(["zcat", "/usr/share/man/man8/ledger.8.gz"])).toContain(".SS explain");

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
