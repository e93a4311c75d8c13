import { describePod, type Pod } from "../cni/args.ts";
import { shortId } from "../host/text.ts";
import type { Owner } from "../verdict/evidence.ts";

/** The gravest first. */
export const CODES = [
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
  code: (typeof CODES)[number];
  id?: string;
  network?: string;
  pod?: Pod;
  message: string;
  evidence: string[];
  /** The command, or the step, that mends it. */
  fix: string;
}

/** How an operator names this owner on the command line. */
export const handleOf = ({ id, groups }: Owner): string =>
  id ? shortId(id) : (groups[0]?.chain ?? groups[0]?.fingerprint ?? "");

export const nameOf = (owner: Owner): string => (owner.pod ? describePod(owner.pod) : handleOf(owner));

export const forceCommand = (owner: Owner): string =>
  `ledger gc --id ${handleOf(owner)} --force${hasHostPorts(owner) ? "" : " --all"}`;

export const hasHostPorts = ({ groups }: Owner): boolean => groups.some(({ purpose }) => purpose === "hostport");
