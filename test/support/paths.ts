import { join } from "node:path";

export const ROOT = join(import.meta.dirname, "../..");
export const SUPPORT = import.meta.dirname;
export const FIXTURES = join(ROOT, "test/fixtures");
export const CHART = join(ROOT, "deploy/helm/ledger");
export const TOOLS = join(ROOT, "build/tools");
export const PLUGINS = "/usr/lib/cni";
export const BINARIES = { bun: join(ROOT, "build/dist/ledger"), pkg: join(ROOT, "build/dist/ledger-pkg") };

export const SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin";
export const TOOLS_PATH = `${TOOLS}/debian/usr/sbin:${TOOLS}/debian/usr/bin:${TOOLS}/conda/bin`;
