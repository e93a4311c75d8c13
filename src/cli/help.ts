// The table of commands, and the help. `--help`, the completions and the man page are all made from these.

import type { CommandRow, Help } from "./command.ts";
import { COMMON_FLAGS, describeFlags, type Flags } from "./flags.ts";
import { indent, type Line, table, unfolded } from "./render/layout.ts";

export const COMMANDS: CommandRow[] = [
  ["gc", "remove the rules of dead pods", () => import("./commands/gc.ts")],
  ["list", "show every pod with its ports and its verdict", () => import("./commands/list.ts")],
  ["doctor", "name every fault, with its evidence and its fix", () => import("./commands/doctor.ts")],
  ["explain", "show who gets a port's packets, and why", () => import("./commands/explain.ts")],
  ["snapshot", "save all that doctor reads, for a bug report", () => import("./commands/snapshot.ts")],
  ["repair", "bring back the missing rules of live pods", () => import("./commands/repair.ts")],
  ["undo", "reverse a removal or a reorder", () => import("./commands/undo.ts")],
  ["log", "print the journal", () => import("./commands/log.ts")],
  ["install", "chain ledger after portmap on this node", () => import("./commands/install.ts")],
  ["uninstall", "take ledger out of the chain again", () => import("./commands/uninstall.ts")],
  ["watch", "sweep as pods die, and serve metrics", () => import("./commands/watch.ts")],
  ["metrics", "print Prometheus metrics once", () => import("./commands/metrics.ts")],
  ["status", "show every node of a cluster", () => import("./commands/status.ts")],
  ["clear-conditions", "take ledger's condition off every Node", () => import("./commands/clear-conditions.ts")],
  ["post-delete", "finish helm uninstall; the chart runs this", () => import("./commands/post-delete.ts")],
];

export const OVERVIEW = {
  purpose: "ledger removes the hostPort rules of dead pods, and never a live pod's.",
  examples: [
    ["ledger gc --dry-run", "what would be removed, and why"],
    ["ledger gc", "rescue this node now; needs no install"],
    ["ledger explain 443", "who gets the packets for port 443"],
    ["ledger install", "keep it from happening again"],
  ],
  remarks: [
    "With CNI_COMMAND set, it is a CNI plugin.",
    "`ledger COMMAND --help` tells more. `ledger --version` prints the version, `ledger --verify` checks that this binary is whole and can work here, `ledger man` prints the man page's source, and `ledger completion bash|zsh|fish` prints a shell's completions.",
  ],
  exitStatus:
    "0 success, 1 something could not be read or changed or doctor or status found a fault, 2 bad usage, 3 status found ledger on no node.",
};

export const flagRows = (keys: (keyof Flags)[]): string[][] =>
  describeFlags(keys).map(({ key, value, help }) => [`--${key} ${value}`.trimEnd(), help]);

export const overview = (): Line[] => [
  OVERVIEW.purpose,
  "",
  "Usage: ledger COMMAND [FLAGS]",
  "",
  ...indent([table(COMMANDS.map(([name, summary]) => [name, summary]))]),
  ...section("Examples:", [table(OVERVIEW.examples)]),
  ...commonFlags(),
  "",
  ...OVERVIEW.remarks,
  `Exit status: ${OVERVIEW.exitStatus}`,
];

export const helpOf = (name: string, { usage, about, flags, examples }: Help): Line[] => [
  `Usage: ledger ${name} ${usage}`.trimEnd(),
  "",
  about,
  ...(flags.length > 0 ? section("Flags:", [table(flagRows(flags))]) : []),
  ...section("Examples:", examples.map(unfolded)),
  ...commonFlags(),
];

const section = (title: string, lines: Line[]) => ["", title, ...indent(lines)];

const commonFlags = () => section("Flags of every command:", [table(flagRows(COMMON_FLAGS))]);
