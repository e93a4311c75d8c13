import { join } from "node:path";
import { ARCHITECTURES, HOST } from "../../build/architectures.ts";
import { ROOT, TOOLS } from "../../build/paths.ts";
import { programOf } from "../../build/toolchain.ts";

export { ROOT, TOOLS };
export const SUPPORT = import.meta.dirname;
export const FIXTURES = join(ROOT, "test/fixtures");
export const CHART = join(ROOT, "deploy/helm/ledger");
export const LIBRARIES = `/usr/lib/${ARCHITECTURES[HOST].gnu}-linux-gnu`;
export const PLUGINS = "/usr/lib/cni";
export const BUN = programOf("bun");
export const BINARIES = { bun: join(ROOT, "build/dist/ledger"), pkg: join(ROOT, "build/dist/ledger-pkg") };

export const SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin";
export const TOOLS_PATH = `${TOOLS}/debian/usr/sbin:${TOOLS}/debian/usr/bin:${TOOLS}/conda/bin`;
