import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { FIXTURES } from "./paths.ts";

/** A data directory as one release wrote it. Never edit one: add the next. */
export const formatSample = (name) => join(FIXTURES, "formats", name);

export function sampleRecordText() {
  const dir = join(formatSample("v1"), "records");
  return readFileSync(join(dir, readdirSync(dir)[0]), "utf8");
}
