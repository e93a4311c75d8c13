// The man page, from the same table as `ledger --help`.

import manifest from "../../package.json" with { type: "json" };
import { COMMON_FLAGS } from "./flags.ts";
import { COMMANDS, flagRows, OVERVIEW } from "./help.ts";

/** roff reads a backslash as an escape, a leading dot or quote as a request, and a bare dash as a hyphen. */
const roff = (text: string) =>
  `\\&${text
    .replaceAll("\\", "\\e")
    .replaceAll("-", "\\-")
    .replaceAll("'", "\\(aq")
    .replace(/`([^`]*)`/g, "\\fB$1\\fR")}`;

const definitions = (rows: string[][]) =>
  rows.flatMap(([term = "", meaning = ""]) => [".TP", `\\fB${roff(term)}\\fR`, roff(meaning)]);

export async function manPage(): Promise<string[]> {
  const commands = COMMANDS.map(async ([name, , load]) => {
    const { usage, about, flags, examples } = (await load()).default;
    return [
      `.SS ${name}`,
      `\\fBledger ${roff(name)}\\fR ${roff(usage)}`,
      ".PP",
      roff(about),
      ...definitions(flagRows(flags)),
      ".PP",
      ...examples.flatMap((example) => [roff(example), ".br"]).slice(0, -1),
    ];
  });
  return [
    `.TH LEDGER 8 "" "ledger ${manifest.version}"`,
    ".nh",
    ".ad l",
    ".SH NAME",
    "ledger \\- remove the hostPort rules of dead pods",
    ".SH SYNOPSIS",
    "\\fBledger\\fR COMMAND [FLAGS]",
    ".SH DESCRIPTION",
    ...[OVERVIEW.purpose, ...OVERVIEW.remarks].map(roff),
    ".SH COMMANDS",
    ...(await Promise.all(commands)).flat(),
    '.SH "FLAGS OF EVERY COMMAND"',
    ...definitions(flagRows(COMMON_FLAGS)),
    '.SH "EXIT STATUS"',
    roff(OVERVIEW.exitStatus),
    ".SH EXAMPLES",
    ...definitions(OVERVIEW.examples),
    '.SH "SEE ALSO"',
    roff(`/usr/share/doc/${manifest.name}/README.md`),
  ];
}
