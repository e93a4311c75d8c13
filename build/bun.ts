import { join } from "node:path";
import { compile, DIST } from "./compile.ts";

compile(join(DIST, "ledger"));
console.error("built build/dist/ledger");
