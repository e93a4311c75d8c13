import { expect, test } from "vitest";
import { COMMANDS } from "../../src/cli/help.ts";
import { manPage } from "../../src/cli/man.ts";

test("the man page has each command with its flags, and no line of text that roff takes for a request", async () => {
  const page = (await manPage()).join("\n");
  for (const [name, , load] of COMMANDS) {
    const section = page.split(/^\.S[SH] /m).find((each) => each.startsWith(`${name}\n`));
    for (const flag of (await load()).default.flags) expect(section).toContain(`--${flag}`.replaceAll("-", "\\-"));
  }
  expect([...new Set(page.match(/^['.]\S*/gm))].sort()).toEqual([
    ".PP",
    ".SH",
    ".SS",
    ".TH",
    ".TP",
    ".ad",
    ".br",
    ".nh",
  ]);
});
