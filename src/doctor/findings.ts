import type { Pod } from "../cni/args.ts";
import { attemptAsync } from "../host/attempt.ts";
import type { CommandEnv } from "../sweep/env.ts";
import type { Survey } from "../verdict/inquiry.ts";

/** The gravest first. */
export const FINDING_CODES = [
  "shadowed",
  "missing",
  "bypassed-cni",
  "cidr-drift",
  "conflict",
  "stale",
  "split-backend",
  "bad-config",
  "misordered",
  "not-in-chain",
  "tool-missing",
  "runtime-unreachable",
  "leaked-lease",
  "unsure",
  "held",
] as const;

export interface Finding {
  code: (typeof FINDING_CODES)[number];
  id?: string;
  network?: string;
  pod?: Pod;
  message: string;
  evidence: string[];
  /** The command, or the step, that mends it. */
  fix: string;
}

/** What could not be checked, and why. */
export interface Unchecked {
  unchecked: string;
}

/** Changes nothing. One that throws counts as unchecked. */
export type Check = (survey: Survey, env: CommandEnv) => (Finding | Unchecked)[] | Promise<(Finding | Unchecked)[]>;

/** For a part of a check whose failure should not hide what the other parts find. */
export async function orUnchecked(what: string, check: () => ReturnType<Check>): Promise<(Finding | Unchecked)[]> {
  const checked = await attemptAsync(async () => check());
  return checked.ok ? checked.value : [{ unchecked: `${what}: ${checked.why}` }];
}
