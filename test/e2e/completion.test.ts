// Each shell is asked what follows the start of a command line.

import { describe, expect, test } from "vitest";
import { useNode } from "../support/fixture.ts";

const SCRIPTS = {
  bash: (line) => [
    "bash",
    "-c",
    // biome-ignore lint/suspicious/noTemplateCurlyInString: it is bash
    'source /run/_ledger; COMP_WORDS=($0); COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _ledger ledger "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}"',
    line,
  ],
  fish: (line) => ["fish", "--no-config", "-c", "source /run/_ledger; complete --do-complete $argv[1] | cut -f1", line],
  // zsh completes only in its line editor, which needs a terminal.
  zsh: (line, expected) => [
    "zsh",
    "-f",
    "-c",
    `zmodload zsh/zpty; zpty shell zsh -f -i
     zpty -w shell 'fpath=(/run $fpath); autoload compinit; compinit -D -u'
     zpty -w -n shell $0$'\\t'
     zpty -r -m shell line "*$1*" && echo $1; zpty -d shell`,
    line,
    expected,
  ],
};

describe.each(Object.keys(SCRIPTS))("%s", (shell) => {
  test("completes flags, fixed values, and the node's own ports and pods", async () => {
    const node = await useNode();
    await node.startPod("web", { ports: [8080], idle: true });
    await node.startPod("w$(id)", { idle: true, mount: "odd" });
    await node.must(["ln", "-s", node.binary, "/run/shims/ledger"]);
    node.write("/run/_ledger", await node.must(["ledger", "completion", shell]));
    for (const [line, expected] of [
      ["ledger install --dro", "--drop-in"],
      ["ledger install --mode re", "report"],
      ["ledger log --event put", "put-back"],
      ["ledger log --pod default/w", "default/web"],
      ["ledger explain 80", "8080/tcp"],
    ])
      expect((await node.must(SCRIPTS[shell](line, expected))).trim(), line).toBe(expected);
  });
});
