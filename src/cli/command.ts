import type { NodeReader } from "../snapshot/node.ts";
import type { CommandIo, Context } from "./context.ts";
import type { Flags } from "./flags.ts";

export interface Help {
  /** What follows `ledger NAME`. */
  usage: string;
  about: string;
  /** Its own flags, beside those that every command takes. */
  flags: (keyof Flags)[];
  takesArgument?: boolean;
  examples: string[];
}

export interface Command extends Help {
  /** Its context needs no word from a runtime, and no iptables. */
  needsStoreOnly?: boolean;
  /** Returns the exit status. */
  run(context: Context, argument: string): Promise<number>;
}

/** A command that only reads, and so takes a saved node as well as this one. */
export interface Query extends Help {
  answer(node: NodeReader, invocation: CommandIo, argument: string): Promise<number>;
}

export type CommandRow = [name: string, summary: string, load: () => Promise<{ default: Command | Query }>];

export const EXIT = { ok: 0, trouble: 1, usage: 2 } as const;

/** Work that is cut off after this leaves its pending removals to the next sweep, and its edits to the next install. */
const SHUTDOWN_MS = 3000;

/** For a command that runs until it is told to stop. */
export function untilSignalled(run: (stopped: AbortSignal) => Promise<number>): Promise<number> {
  const stop = new AbortController();
  const cutOff = new Promise<number>((resolve) => {
    for (const signal of ["SIGTERM", "SIGINT"]) {
      process.on(signal, () => {
        stop.abort();
        setTimeout(() => resolve(EXIT.ok), SHUTDOWN_MS);
      });
    }
  });
  return Promise.race([run(stop.signal), cutOff]);
}
