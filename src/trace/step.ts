// One line of a trace: a rule that acted on the packet, or something else that decided where it goes.

import type { Fix } from "../host/fix.ts";

export interface Step extends Partial<Fix> {
  /** The chain, or whatever else decided, such as "routing" or "sysctl". */
  place: string;
  text: string;
  /** The chain could not be listed. */
  isUnread?: boolean;
  /** The step is not a rule, but a set of chains with equal priority whose order is unknown. */
  isTie?: boolean;
  /** Another namespace has the pod's address, which is a finding of its own. */
  isDuplicate?: boolean;
  /** No DNAT rule matched, and the step is something else that may take the connection. */
  isWithoutDnat?: boolean;
  /** The step is the drop policy of a chain at the forward hook. */
  isForwardPolicy?: boolean;
  /** For a drop policy: the program that has hooked its chains in here, and is assumed to have set the policy. */
  setBy?: "ufw" | "Docker";
  /** For a drop rule: the NetworkPolicies that apply to the pod, of which none admitted the packet. */
  policies?: string[];
}

/** Something outside the chains that ends a branch, such as a sysctl or a missing route. */
export interface Stop {
  verdict: "drop" | "unknown";
  step: Step;
}

export const stop = (verdict: Stop["verdict"], place: string, text: string, more?: Partial<Step>): Stop => ({
  verdict,
  step: { place, text, ...more },
});
