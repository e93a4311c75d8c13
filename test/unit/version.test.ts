import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import manifest from "../../package.json" with { type: "json" };
import { ROOT } from "../support/paths.ts";

test.each([
  ["package-lock.json", /(?<="name": "cni-ledger",\s+"version": ")[^"]+/g],
  ["deploy/helm/ledger/Chart.yaml", /(?<=^(appVersion|version): ).+/gm],
  ["deploy/daemonset.yaml", /(?<=kubernetes.io\/version: |image: ".*:)[^"\n]+/g],
  ["CHANGELOG.md", /(?<=^## )\S+/m],
])("%s has the package's version", (path, pattern) => {
  expect(new Set(readFileSync(join(ROOT, path), "utf8").match(pattern))).toEqual(new Set([manifest.version]));
});
