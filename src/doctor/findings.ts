import type { Pod } from "../cni/args.ts";
import { attemptAsync } from "../host/attempt.ts";
import type { CommandEnv } from "../sweep/env.ts";
import type { Survey } from "../verdict/inquiry.ts";

/** The gravest first. */
export const FINDING_CODES = [
  "shadowed",
  "intercepted",
  "blocked",
  "missing",
  "no-portmap",
  "service-drift",
  "pinned-flow",
  "range-full",
  "duplicate-address",
  "bypassed-cni",
  "wrong-network",
  "cidr-drift",
  "proxy-cidr-drift",
  "conflict",
  "stale",
  "split-backend",
  "bad-config",
  "misordered",
  "not-in-chain",
  "lapsed",
  "tool-missing",
  "bad-cache",
  "runtime-unreachable",
  "leaked-namespace",
  "leaked-lease",
  "unsure",
  "held",
] as const;

/** Only a check of the Services can find these. */
export const SERVICE_CODES: Finding["code"][] = ["service-drift", "proxy-cidr-drift"];

export interface Finding {
  code: (typeof FINDING_CODES)[number];
  id?: string;
  network?: string;
  pod?: Pod;
  /** As `namespace/name`. */
  service?: string;
  message: string;
  evidence: string[];
  /** Those lines of the evidence that only `--verbose` prints: raw rules, and witnesses that know nothing. */
  details?: string[];
  /** The dead or unsure container that causes it, where that is not the one that suffers. */
  causedBy?: string;
  /** The command, or the step, that mends it. */
  fix: string;
}

/** The same from one diagnosis to the next. The message is not, where it counts or gives a reason. */
export const identityOf = ({ code, id, service, network, message }: Finding): string =>
  `${code} ${network} ${id ?? service ?? message}`;

/** What could not be checked, and why. */
export interface Unchecked {
  unchecked: string;
}

/** Worth knowing, but no fault. */
export interface Note extends Pick<Finding, "id" | "network" | "pod" | "message" | "evidence"> {
  note:
    | "cannot-tell"
    | "partly-open"
    | "hidden-server"
    | "other-writer"
    | "unused-config"
    | "old-cache"
    | "other-proxy"
    | "unknown-rule"
    | "changing";
}

export type Result = Finding | Note | Unchecked;

/** Changes nothing. One that throws counts as unchecked. */
export type Check = (survey: Survey, env: CommandEnv) => Result[] | Promise<Result[]>;

/** For a part of a check whose failure should not hide what the other parts find. */
export async function orUnchecked(what: string, check: () => ReturnType<Check>): Promise<Result[]> {
  const checked = await attemptAsync(async () => check());
  return checked.ok ? checked.value : [{ unchecked: `${what}: ${checked.why}` }];
}
