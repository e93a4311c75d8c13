// Nodes that the end-to-end tests have diagnosed. `npm run renew:diagnoses` saves them anew.

import { globSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { DIAGNOSES, essenceOf } from "../../support/diagnoses.ts";
import { runOn } from "../../support/saved.ts";

const names = globSync("*/*.json.gz", { cwd: DIAGNOSES }).map((file) => file.replace(".json.gz", ""));

test.for(names)("doctor finds in the snapshot %s what it found on the live node", async (name) => {
  const read = (extension) => readFileSync(join(DIAGNOSES, `${name}.${extension}`));
  const { stdout, stderr } = await runOn(read("json.gz"), "doctor", "--json", "--snapshot");
  expect(stdout, stderr).not.toBe("");
  expect(essenceOf(JSON.parse(stdout))).toEqual(JSON.parse(read("expected.json")));
});
