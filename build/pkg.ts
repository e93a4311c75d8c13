import { join } from "node:path";
import { BINARIES } from "./compile.ts";
import { DIST } from "./paths.ts";

await BINARIES["ledger-pkg"](join(DIST, "ledger-pkg"));
console.error("built build/dist/ledger-pkg");
