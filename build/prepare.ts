// npm's `prepare`, which builds the binary for `npm pack` and for an install from git.

import { mkdirSync, unlinkSync } from "node:fs";
import { basename, join } from "node:path";
import manifest from "../package.json" with { type: "json" };
import { realPathOf } from "../src/host/files.ts";
import { ROOT } from "./paths.ts";

await import("./bun.ts");

// For `npm install --global GIT-URL`, npm runs a second npm in its temporary clone, which inherits that flag and so links the
// package's place to the clone. The first npm then runs this, and would unpack the package through that link onto itself.
const { npm_config_global_prefix: prefix, _PACOTE_NO_PREPARE_: isSecondNpm } = process.env;
const place = prefix && join(prefix, "lib/node_modules", manifest.name);
if (place && !isSecondNpm && basename(ROOT).startsWith("git-clone") && realPathOf(place) === ROOT) {
  unlinkSync(place);
  mkdirSync(place);
}
