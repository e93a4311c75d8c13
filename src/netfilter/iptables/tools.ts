// Finds the iptables programs, and their mode and version.

import { existsSync, realpathSync } from "node:fs";
import { basename, join } from "node:path";
import type { Family } from "../../cni/address.ts";
import { attempt, okValue } from "../../host/failure.ts";
import { readIfPresent } from "../../host/files.ts";
import { outputOf, type Programs } from "../../host/programs.ts";

export type IptablesMode = "iptables-nft" | "iptables-legacy";

export interface Iptables {
  mode: IptablesMode;
  /** The IPv4 program. */
  program: string;
}

/** The mode that `iptables` on the path selects, which is the one that portmap writes to. */
export async function selectedIptables(programs: Programs): Promise<Iptables | undefined> {
  const program = programs.find("iptables");
  if (!program) return undefined;
  const linkedTo = basename(realpathSync(program));
  const modeHint = /^xtables-(nft-|legacy-)?multi$/.test(linkedTo)
    ? linkedTo
    : await outputOf(programs, program, ["-V"]);
  return { program, mode: /xtables-nft|nf_tables/.test(modeHint) ? "iptables-nft" : "iptables-legacy" };
}

/**
 * The save or restore program in the same mode as `iptables`. If the plain name is found later on the path than
 * `iptables`, it may be of the other mode, so the mode-specific name is used instead.
 */
export function companionOf(
  programs: Programs,
  iptables: Iptables,
  family: Family,
  action: "save" | "restore",
): string {
  const nameFor = (base: string) => `${family === "ipv6" ? base.replace("iptables", "ip6tables") : base}-${action}`;
  const rank = (program: string) => programs.path.findIndex((dir) => join(dir, basename(program)) === program);
  const plain = programs.find(nameFor(basename(iptables.program)));
  return plain && rank(plain) <= rank(iptables.program) ? plain : nameFor(iptables.mode);
}

/** The legacy tables that are loaded. Check this before listing a table, because listing would load it. */
export const legacyTables = (family: Family): string[] =>
  readIfPresent(`/proc/self/net/${family === "ipv6" ? "ip6" : "ip"}_tables_names`)?.split("\n") ?? [];

export const hasLegacyNat = (family: Family): boolean => legacyTables(family).includes("nat");

/** The program for one mode: the selected one if it is of that mode. */
export async function iptablesIn(programs: Programs, mode: IptablesMode): Promise<Iptables | undefined> {
  const selected = await selectedIptables(programs);
  const program = programs.find(mode);
  if (selected?.mode === mode) return selected;
  return program ? { mode, program } : undefined;
}

/** Whether iptables is older than 1.8.`patch`, by a version line such as `iptables v1.8.4 (legacy)`. */
export async function isBefore18(patch: number, programs: Programs, { program }: Iptables): Promise<boolean> {
  const [, minor = 8, actualPatch = patch] = /v1\.(\d+)\.(\d+)/.exec(await outputOf(programs, program, ["-V"])) ?? [];
  return Number(minor) < 8 || (Number(minor) === 8 && Number(actualPatch) < patch);
}

export const hasIpv6 = (): boolean => existsSync("/proc/self/net/if_inet6");

/** Used only to improve an error message, so a lock that cannot be tested counts as free. */
export async function isXtablesLocked(): Promise<boolean> {
  const { isFlocked } = await import("../../host/flock.ts");
  return okValue(attempt(() => isFlocked(process.env.XTABLES_LOCKFILE ?? "/run/xtables.lock"))) ?? false;
}
