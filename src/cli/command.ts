// What a subcommand declares, and how it exits.

import type { Api } from "../kube/api.ts";
import type { NodeReader } from "../snapshot/node.ts";
import type { CommandIo, Context } from "./context.ts";
import type { Flags } from "./flags.ts";

export const EXIT = { ok: 0, trouble: 1, usage: 2, notInstalled: 3 } as const;

/**
 * How long a command may go on after a signal. If it is cut off, the next sweep finishes its pending removals, and the
 * next install takes back its unconfirmed edits.
 */
const SHUTDOWN_MS = 3000;

export interface Help {
  /** What follows `ledger NAME`. */
  usage: string;
  about: string;
  /** The command's own flags, in addition to those that every command takes. */
  flags: (keyof Flags)[];
  /** Set if it takes an argument: the kind of value that a shell completes there. */
  argument?: "SUBJECT" | "REMOVED";
  examples: string[];
}

export interface Command extends Help {
  /** The context is then opened without asking a runtime and without looking for iptables. */
  needsStoreOnly?: boolean;
  /** Returns the exit status. */
  run(context: Context, argument: string): Promise<number>;
}

/** A command that only reads, and so also works on a snapshot file. */
export interface Query extends Help {
  answer(node: NodeReader, invocation: CommandIo, argument: string): Promise<number>;
}

/** A command that only talks to the Kubernetes API, and so needs neither root nor a node. */
export interface ClusterCommand extends Help {
  ask(api: Api, invocation: CommandIo): Promise<number>;
}

export type CommandRow = [
  name: string,
  summary: string,
  load: () => Promise<{ default: Command | Query | ClusterCommand }>,
];

/** Runs a long-lived command. SIGTERM and SIGINT abort `stopped`. */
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
