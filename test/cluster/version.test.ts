// The chart's image tag is the version, so after an upgrade to an equal one, nodes run the old image with the new flags.
// This needs the git history, as only this suite may.

import { expect, test } from "vitest";
import manifest from "../../package.json" with { type: "json" };
import { isAtLeast } from "../../src/host/text.ts";
import { git, RELEASES } from "../support/releases.ts";

const SHIPPED = ["src", "build", "deploy", "package.json", "package-lock.json"];

test.each(RELEASES)("the version is higher than that of release %s, unless the same is shipped", (commit) => {
  const { version } = JSON.parse(git("show", `${commit}:package.json`));
  const changed = git("diff", "--name-only", commit, "--", ...SHIPPED);
  expect(changed === "" || !isAtLeast(version, manifest.version), `it was ${version}`).toBe(true);
});
