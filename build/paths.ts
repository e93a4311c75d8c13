import { join } from "node:path";

export const ROOT = join(import.meta.dirname, "..");
export const DIST = join(ROOT, "build/dist");
export const TOOLS = join(ROOT, "build/tools");
