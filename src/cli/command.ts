import type { NodeReader } from "../snapshot/node.ts";
import type { Context, Invocation } from "./context.ts";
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
  answer(node: NodeReader, invocation: Invocation, argument: string): Promise<number>;
}

export type CommandRow = [name: string, summary: string, load: () => Promise<{ default: Command | Query }>];
