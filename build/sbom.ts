// All that a release holds of others' work, in CycloneDX. It has no date and no serial number, so that builds are the same.

import * as z from "zod/mini";
import manifest from "../package.json" with { type: "json" };
import { ALL_ARCHITECTURES, type Architecture } from "./architectures.ts";
import { exec } from "./exec.ts";
import { debianFiles } from "./libc.ts";
import { bundledPackages } from "./notices.ts";
import { locked, packagePathOf, programOf } from "./toolchain.ts";

/** Bun reports these only to say what it is compatible with. */
const NOT_IN_BUN = ["bun", "node", "v8", "uv", "napi", "modules", "openssl", "unicode", "typescript", "zig"];

function fromNpm(path: string, type: string, description: string) {
  const { name, version, integrity, license } = locked(path);
  return {
    type,
    name,
    version,
    description,
    purl: `pkg:npm/${name.replace("@", "%40")}@${version}`,
    hashes: [{ alg: "SHA-512", content: Buffer.from(integrity.replace("sha512-", ""), "base64").toString("hex") }],
    licenses: license && [{ expression: license }],
  };
}

const fromDebian = (architecture: Architecture) =>
  debianFiles(architecture).packages.map(({ name, version }) => ({
    type: "library",
    name,
    version,
    description: "Files of it are in the images, or in libc/ of the tarballs",
    purl: `pkg:deb/debian/${encodeURIComponent(name)}@${encodeURIComponent(version)}?arch=${architecture}&distro=trixie`,
  }));

export async function sbom(): Promise<string> {
  const reported = await exec(programOf("bun"), ["--print", "JSON.stringify(process.versions)"]);
  const inBun = Object.entries(z.record(z.string(), z.string()).parse(JSON.parse(reported)))
    .filter(([name]) => !NOT_IN_BUN.includes(name))
    .map(([name, version]) => ({ type: "library", name, version }));
  const components = [
    ...(await bundledPackages()).map((path) => fromNpm(path, "library", "Compiled into both binaries")),
    ...ALL_ARCHITECTURES.flatMap((architecture) => [
      { ...fromNpm(packagePathOf("bun", architecture), "platform", "Bun, the runtime of ledger"), components: inBun },
      fromNpm(packagePathOf("node-with-ffi", architecture), "platform", "Node.js, the runtime of ledger-pkg"),
      ...fromDebian(architecture),
    ]),
  ];
  const { name, version, license } = manifest;
  const metadata = { component: { type: "application", name, version, licenses: [{ expression: license }] } };
  return `${JSON.stringify({ bomFormat: "CycloneDX", specVersion: "1.6", version: 1, metadata, components }, undefined, 2)}\n`;
}
