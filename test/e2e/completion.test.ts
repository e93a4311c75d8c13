// Each shell is asked what follows `ledger install --dr`.

import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { useDirectory } from "../support/fixture.ts";
import { BINARIES } from "../support/paths.ts";
import { run, succeed } from "../support/processes.ts";

async function completionsIn(shell) {
  const path = join(useDirectory(), "_ledger");
  writeFileSync(path, await succeed(run([BINARIES.bun, "completion", shell])));
  return path;
}

test("bash completes a command's flags", async () => {
  const script =
    'source "$0"; COMP_WORDS=(ledger install --dr); COMP_CWORD=2; _ledger ledger --dr; declare -p COMPREPLY';
  expect(await succeed(run(["bash", "-c", script, await completionsIn("bash")]))).toContain(
    '([0]="--drop-in" [1]="--dry-run")',
  );
});

test("fish completes a command's flags", async () => {
  const script = "source $argv[1]; complete --do-complete 'ledger install --dr'";
  const env = { ...process.env, HOME: useDirectory() };
  const offered = await succeed(run(["fish", "--no-config", "-c", script, await completionsIn("fish")], { env }));
  expect(offered.match(/^\S+/gm)).toEqual(["--drop-in", "--dry-run"]);
});

test("zsh completes a command's flags", async () => {
  // zsh completes only in its line editor, which needs a terminal.
  const script = `zmodload zsh/zpty; zpty shell zsh -f -i
    zpty -w shell "fpath=($0:h \\$fpath); autoload compinit; compinit -D -u"
    zpty -w -n shell $'ledger install --dro\\t'
    zpty -r -m shell line '*--drop-in*' && echo completed; zpty -d shell`;
  expect(await succeed(run(["zsh", "-f", "-c", script, await completionsIn("zsh")]))).toBe("completed\n");
});
