import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { BINARIES } from "./compile.ts";
import { noticesFor } from "./notices.ts";
import { DIST } from "./paths.ts";

const [notices] = await Promise.all([noticesFor("ledger"), BINARIES.ledger(join(DIST, "ledger"))]);
writeFileSync(join(DIST, "THIRD-PARTY-NOTICES"), notices);
console.error("built build/dist/ledger");
