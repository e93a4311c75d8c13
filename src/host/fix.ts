// What cures a fault: either commands that are safe to run as they are, or advice for a person. Never a mix.

export interface Fix {
  /** The commands as one shell line, or the advice. Advice puts a command in double quotes, so no shell runs it. */
  fix: string;
  /** The arguments of each command. Absent for advice. */
  commands?: string[][];
}

export const advice = (fix: string): Fix => ({ fix });

/** A template tag. Only literal spaces separate arguments, so a value from outside stays within one argument. */
export function command(literals: TemplateStringsArray, ...values: (string | number)[]): Fix {
  const words = String.raw({ raw: literals.map((text) => text.replaceAll(" ", "\0")) }, ...values).split("\0");
  return { fix: words.map(shellWord).join(" "), commands: [words] };
}

/** Runs the commands of several fixes in turn. */
export const inTurn = (...fixes: Fix[]): Fix => ({
  fix: fixes.map(({ fix }) => fix).join("; "),
  commands: fixes.flatMap(({ commands = [] }) => commands),
});

export const RECREATE_POD = advice("delete the pod, so that it is recreated");

export const shellWord = (text: string): string =>
  /^[\w@%+=:,./-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;
