// Shell completions. They are generated from the table of commands, so they always match it.

import { MODES } from "../cni/settings.ts";
import { Failure } from "../host/failure.ts";
import type { CommandRow } from "./command.ts";
import { COMMON_FLAGS, describeFlags } from "./flags.ts";

interface CommandCompletion {
  name: string;
  summary: string;
  flags: ReturnType<typeof describeFlags>;
}

const quoted = (text: string) => `'${text.replaceAll("'", "'\\''")}'`;

const bash = (commands: CommandCompletion[]) => [
  "_ledger() {",
  `  local word words=${quoted(commands.map(({ name }) => name).join(" "))}`,
  // biome-ignore lint/suspicious/noTemplateCurlyInString: it is bash
  '  for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do',
  "    case $word in",
  ...commands.map(
    ({ name, flags }) => `      ${name}) words=${quoted(flags.map(({ key }) => `--${key}`).join(" "))}; break ;;`,
  ),
  "    esac",
  "  done",
  `  [[ $3 != --mode ]] || words=${quoted(MODES.join(" "))}`,
  '  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$2")',
  "}",
  "complete -o default -F _ledger ledger",
];

const zsh = (commands: CommandCompletion[]) => [
  "#compdef ledger",
  `local -a subcommands=(${commands.map(({ name, summary }) => quoted(`${name}:${summary}`)).join(" ")})`,
  "(( CURRENT > 2 )) || { _describe command subcommands; return }",
  "shift words; (( CURRENT-- ))",
  "case $words[1] in",
  ...commands.map(({ name, flags }) => {
    const argumentFor = (value: string) => (value === "MODE" ? `:mode:(${MODES.join(" ")})` : value && ":value:_files");
    return `  ${name}) _arguments ${flags.map(({ key, value, help }) => quoted(`*--${key}[${help}]${argumentFor(value)}`)).join(" ")} ;;`;
  }),
  "esac",
];

const fish = (commands: CommandCompletion[]) =>
  commands.flatMap(({ name, summary, flags }) => [
    `complete -c ledger -f -n __fish_use_subcommand -a ${name} -d ${quoted(summary)}`,
    ...flags.map(({ key, value, help }) => {
      const takes = value === "MODE" ? ` -x -a ${quoted(MODES.join(" "))}` : value && " -r";
      return `complete -c ledger -n '__fish_seen_subcommand_from ${name}' -l ${key}${takes} -d ${quoted(help)}`;
    }),
  ]);

const SHELLS = new Map(Object.entries({ bash, zsh, fish }));

export async function completionFor(shell: string | undefined, rows: CommandRow[]): Promise<string[]> {
  const render = SHELLS.get(shell ?? "");
  if (!render) throw new Failure("usage", "usage: ledger completion bash|zsh|fish");
  const describe = async ([name, summary, load]: CommandRow) => ({
    name,
    summary,
    flags: describeFlags([...(await load()).default.flags, ...COMMON_FLAGS]),
  });
  return render(await Promise.all(rows.map(describe)));
}
