// pkg's command would download Node. Its SEA module takes one that npm has installed: Node 26, for node:ffi.
// Scripts run on Node 24 all the same, because 26 needs libatomic, which a fresh machine may lack.

import { rmSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { seal } from "../src/host/seal.ts";
import { bundle, DIST, ROOT } from "./compile.ts";

type Sea = (entry: string, options: object) => Promise<void>;
const { default: sea }: { default: Sea } = createRequire(import.meta.url)("@yao-pkg/pkg/lib-es5/sea.js");

const script = join(DIST, "ledger.cjs");
const output = join(DIST, "ledger-pkg");
bundle(["--target=node", "--format=cjs"], script);
rmSync(output, { force: true });
await sea(script, {
  nodePath: join(ROOT, "node_modules/node-with-ffi/bin/node"),
  targets: [{ nodeRange: "node26", platform: "linux", arch: "x64", output }],
  // Root must not take Node options from its environment.
  seaConfig: { useCodeCache: true, execArgvExtension: "none", execArgv: ["--disable-warning=ExperimentalWarning"] },
});
rmSync(script);
seal(output);
console.error("built build/dist/ledger-pkg");
