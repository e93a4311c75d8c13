// Shell completions. They are generated from the table of commands, so they always match it. For a value, the shell
// runs `ledger completion values KIND`.

import { describePod } from "../cni/names.ts";
import { DEFAULT_SETTINGS, MODES } from "../cni/settings.ts";
import { distinct, distinctBy } from "../host/collections.ts";
import { attempt, Failure, okValue } from "../host/failure.ts";
import { shellWord } from "../host/fix.ts";
import { shortId } from "../host/text.ts";
import { EVENTS } from "../store/formats.ts";
import { readJournal } from "../store/journal.ts";
import { goodRecords } from "../store/record.ts";
import { readRecordFiles } from "../store/records.ts";
import { COMMON_FLAGS, describeFlags } from "./flags.ts";
import { COMMANDS } from "./help.ts";
import { type Line, unfolded } from "./render/layout.ts";

interface CommandCompletion {
  name: string;
  summary: string;
  argument?: string;
  flags: ReturnType<typeof describeFlags>;
}

const records = () => goodRecords(readRecordFiles(DEFAULT_SETTINGS.dataDir));
const podNames = () => records().flatMap(({ pod }) => (pod ? describePod(pod) : []));

/** By the word that stands for a value in the help. Only root can read the data directory. */
const VALUES = new Map<string, () => readonly string[]>([
  ["MODE", () => MODES],
  ["EVENT", () => EVENTS],
  ["NETWORK", () => records().map(({ network }) => network)],
  ["ID", () => records().map(({ id }) => shortId(id))],
  ["POD", podNames],
  [
    "SUBJECT",
    () => [
      ...records().flatMap(({ ports }) => ports.map(({ hostPort, protocol }) => `${hostPort}/${protocol}`)),
      ...podNames(),
    ],
  ],
  [
    "REMOVED",
    () => [
      ...readJournal(DEFAULT_SETTINGS.dataDir, {
        where: ({ event }) => event === "remove" || event === "reorder",
      }).flatMap(({ id }) => (id ? [shortId(id)] : [])),
    ],
  ],
]);

const listing = (kind: string) => `ledger completion values ${kind}`;

function bash(commands: CommandCompletion[]): string[] {
  const withValues = distinctBy(
    commands.flatMap(({ flags }) => flags.filter(({ value }) => value)),
    ({ key }) => key,
  );
  return [
    "_ledger() {",
    `  local word words=${shellWord(commands.map(({ name }) => name).join(" "))}`,
    // biome-ignore lint/suspicious/noTemplateCurlyInString: it is bash
    '  for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do',
    "    case $word in",
    ...commands.map(({ name, flags, argument }) => {
      const values = argument ? `; [[ $2 = -* ]] || words=$(${listing(argument)})` : "";
      return `      ${name}) words=${shellWord(flags.map(({ key }) => `--${key}`).join(" "))}${values}; break ;;`;
    }),
    "    esac",
    "  done",
    "  case $3 in",
    // Without words, bash completes a file's name.
    ...withValues.map(({ key, value }) => `    --${key}) words=${VALUES.has(value) ? `$(${listing(value)})` : ""} ;;`),
    "  esac",
    '  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$2")',
    "}",
    "complete -o default -F _ledger ledger",
  ];
}

function zsh(commands: CommandCompletion[]): string[] {
  const action = (kind: string) => `:${kind}:${VALUES.has(kind) ? `{compadd -- $(${listing(kind)})}` : "_files"}`;
  return [
    "#compdef ledger",
    `local -a subcommands=(${commands.map(({ name, summary }) => shellWord(`${name}:${summary}`)).join(" ")})`,
    "(( CURRENT > 2 )) || { _describe command subcommands; return }",
    "shift words; (( CURRENT-- ))",
    "case $words[1] in",
    ...commands.map(({ name, flags, argument }) => {
      const specs = flags.map(
        ({ key, value, help }) =>
          `*--${key}[${help.replace(/[[\]]/g, "\\$&")}]${value && action(value.replace(":", " "))}`,
      );
      return `  ${name}) _arguments ${[...specs, ...(argument ? [action(argument)] : [])].map(shellWord).join(" ")} ;;`;
    }),
    "esac",
  ];
}

const fish = (commands: CommandCompletion[]) =>
  commands.flatMap(({ name, summary, flags, argument }) => {
    const inCommand = `complete -c ledger -n '__fish_seen_subcommand_from ${name}'`;
    return [
      `complete -c ledger -f -n __fish_use_subcommand -a ${name} -d ${shellWord(summary)}`,
      ...(argument ? [`${inCommand} -f -a '(${listing(argument)})'`] : []),
      ...flags.map(({ key, value, help }) => {
        const takes = VALUES.has(value) ? ` -x -a '(${listing(value)})'` : value && " -r";
        return `${inCommand} -l ${key}${takes} -d ${shellWord(help)}`;
      }),
    ];
  });

const SHELLS = new Map(Object.entries({ bash, zsh, fish }));

export async function completionFor(shell = "", kind = ""): Promise<Line[]> {
  // A shell expands these words, so a name with any special character is left out.
  if (shell === "values")
    return distinct(okValue(attempt(() => VALUES.get(kind)?.())) ?? []).filter((word) => shellWord(word) === word);
  const render = SHELLS.get(shell);
  if (!render) throw new Failure("usage", "usage: ledger completion bash|zsh|fish");
  const commands = COMMANDS.map(async ([name, summary, load]) => {
    const { flags, argument } = (await load()).default;
    return { name, summary, argument, flags: describeFlags([...flags, ...COMMON_FLAGS]) };
  });
  return render(await Promise.all(commands)).map(unfolded);
}
