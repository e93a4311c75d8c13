// Usage: sea.ts SCRIPT ARCHITECTURE OUTPUT. pkg's command would download Node, but its SEA module takes the toolchain's.
// This runs on that very version, since pkg has the running Node prepare the script for another architecture.

import { createRequire } from "node:module";
import { basename, dirname } from "node:path";
import * as z from "zod/mini";
import { ALL_ARCHITECTURES, ARCHITECTURES } from "./architectures.ts";
import { programOf } from "./toolchain.ts";

type Sea = (entry: string, options: object) => Promise<void>;
const { default: sea }: { default: Sea } = createRequire(import.meta.url)("@yao-pkg/pkg/lib-es5/sea.js");

const [script, architecture, output] = z
  .tuple([z.string(), z.enum(ALL_ARCHITECTURES), z.string()])
  .parse(process.argv.slice(2));
process.env.TMPDIR = dirname(script);
await sea(script, {
  nodePath: programOf("node-with-ffi", architecture),
  useLocalNode: true,
  targets: [{ nodeRange: "node26", platform: "linux", arch: ARCHITECTURES[architecture].npm, output }],
  seaConfig: {
    // The binary holds this path. pkg works in a new directory under TMPDIR.
    main: `../${basename(script)}`,
    // V8's differs from one run to the next.
    useCodeCache: false,
    // Root must not take Node options from its environment.
    execArgvExtension: "none",
    execArgv: ["--disable-warning=ExperimentalWarning"],
  },
});
