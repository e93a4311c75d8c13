// The reasons that witnesses, verdicts and refusals give. Each has a code for programs and a sentence for the operator.

export const REASON_CODES = {
  alive: ["own-call", "add-running", "process-running", "address-served", "runtime-running"],
  dead: [
    "own-del",
    "earlier-boot",
    "had-del",
    "link-gone",
    "added-again",
    "address-taken",
    "runtime-stopped",
    "netns-gone",
    "address-free",
    "runtime-forgot",
    "port-taken",
    "unpublished",
  ],
  unknown: [
    "no-record",
    "not-ended",
    "no-process",
    "address-idle",
    "link-exists",
    "netns-exists",
    "out-of-sight",
    "source-failed",
    "source-skipped",
    "runtime-failed",
    "runtime-starting",
    "runtime-silent",
    "detached",
    "maybe-manual",
    "port-moved",
  ],
  obstacle: [
    "record-sealed",
    "unnamed-chain",
    "foreign-rule",
    "empty-chain",
    "other-netns",
    "manual-lease",
    "young-lease",
  ],
  leftover: ["jump-unused"],
  write: ["forced", "behind-live-pod", "leads-to-another", "would-take-port", "ports-disabled"],
} as const;

export type ReasonCode = (typeof REASON_CODES)[keyof typeof REASON_CODES][number];

export interface Reason<Code extends string = ReasonCode> {
  code: Code;
  reason: string;
}

export const because = (code: ReasonCode, reason: string): Reason => ({ code, reason });

/** Joins a finding to the doubt that keeps it from being a proof. The result has the doubt's code. */
export const but = (premise: string, doubt: Reason): Reason => because(doubt.code, `${premise}, but ${doubt.reason}`);

/** What one witness says about one owner. */
export interface Testimony<Code extends string = ReasonCode> extends Reason<Code> {
  witness: string;
  says: "alive" | "dead" | "unknown";
}

/** Returns the functions that turn a reason into this witness's testimony. */
export function witnessNamed(witness: "call" | "record" | "process" | "address" | "runtime") {
  const saying =
    (says: Testimony["says"]) =>
    ({ code, reason }: Reason): Testimony => ({ witness, says, code, reason });
  return { alive: saying("alive"), dead: saying("dead"), unknown: saying("unknown") };
}
