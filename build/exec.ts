import { type ExecFileOptions, execFile } from "node:child_process";
import { promisify } from "node:util";

/** Resolves with its output. An error holds what it printed on stderr. */
export async function exec(program: string, args: string[], options: ExecFileOptions = {}): Promise<string> {
  return (await promisify(execFile)(program, args, { ...options, encoding: "utf8" })).stdout;
}

/** So that the same files give the same archive, whoever owns them and whenever they were written. */
export const tar = (args: string[], cwd: string): Promise<string> =>
  exec(
    "tar",
    ["--format=gnu", "--sort=name", `--mtime=@${process.env.SOURCE_DATE_EPOCH ?? 0}`]
      .concat("--owner=0", "--group=0", "--numeric-owner", "--mode=u+w,go=u-w")
      .concat(args),
    { cwd },
  );
