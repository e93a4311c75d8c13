import { join } from "node:path";
import { HOST } from "./architectures.ts";
import { tagOf, writeImage } from "./container.ts";
import { DIST } from "./paths.ts";

const built = { binary: "ledger", architecture: HOST, path: join(DIST, "ledger") } as const;
await writeImage([built], tagOf("ledger"), join(DIST, "image.tar"));
console.error(`built build/dist/image.tar, which holds localhost/ledger:${tagOf("ledger")}`);
