import type { Context } from "./context.ts";
import type { Flags } from "./flags.ts";

export interface Command {
  /** What follows `ledger NAME`. */
  usage: string;
  about: string;
  /** Its own flags, beside those that every command takes. */
  flags: (keyof Flags)[];
  takesArgument?: boolean;
  /** Its context needs no word from a runtime, and no iptables. */
  needsStoreOnly?: boolean;
  examples: string[];
  /** Returns the exit status. */
  run(context: Context, argument: string): Promise<number>;
}

export type CommandRow = [name: string, summary: string, load: () => Promise<{ default: Command }>];
