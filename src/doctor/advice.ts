import type { Judgement } from "../verdict/judge.ts";
import { handleOf, hasHostPorts, type Owner } from "../verdict/owners.ts";
import type { ReasonCode } from "../verdict/reason.ts";

export const evidenceOf = ({ testimony }: Judgement): string[] =>
  testimony.map(({ witness, says, reason }) => `${witness}: ${says}, ${reason}`);

export const forceCommand = (owner: Owner): string =>
  `ledger gc --id ${handleOf(owner)} --force${hasHostPorts(owner) ? "" : " --all"}`;

const STEPS: [ReasonCode, string][] = [
  ["source-failed", "mend what cannot be read"],
  ["runtime-failed", "bring the runtime back, or leave it out with --runtime-endpoint"],
  ["out-of-sight", "run ledger on the host itself"],
];

export function whatWouldSettle({ owner, obstacle, code, testimony }: Judgement): string {
  const force = `if you know that it is dead: ${forceCommand(owner)}`;
  if (obstacle) return force;
  const codes = [code, ...testimony.map((each) => each.code)];
  const [, step = "wait for the pod to start, or for its DEL"] = STEPS.find(([cause]) => codes.includes(cause)) ?? [];
  return `${step}; or ${force}`;
}
