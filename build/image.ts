import { join } from "node:path";
import manifest from "../package.json" with { type: "json" };
import { DIST } from "./compile.ts";
import { writeImage } from "./container.ts";

writeImage(join(DIST, "ledger"), "amd64", join(DIST, "image.tar"));
console.error(`built build/dist/image.tar, which holds localhost/ledger:${manifest.version}`);
