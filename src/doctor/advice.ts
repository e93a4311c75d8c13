import { familyOf } from "../cni/address.ts";
import type { Forward } from "../cni/ports.ts";
import { describePort } from "../cni/ports.ts";
import { shortId } from "../host/text.ts";
import type { RuntimeWriter } from "../store/record.ts";
import type { Judgement } from "../verdict/judge.ts";
import { handleOf, hasHostPorts, type Owner } from "../verdict/owners.ts";
import type { ReasonCode, Testimony } from "../verdict/reason.ts";

/** `prefix` says whose witnesses they are. */
export function evidenceOf({ testimony }: Judgement, prefix = ""): { evidence: string[]; details: string[] } {
  const lines = (some: Testimony[]) =>
    some.map(({ witness, says, reason }) => `${prefix}${witness}: ${says}, ${reason}`);
  return { evidence: lines(testimony), details: lines(testimony.filter(({ says }) => says === "unknown")) };
}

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
  if (code === "address-idle" && owner.groups.some(({ writer }) => writer === "netavark"))
    return `if podman still lists it, remove it there; or ${force}`;
  const codes = [code, ...testimony.map((each) => each.code)];
  const [, step = "wait for the pod to start, or for its DEL"] = STEPS.find(([cause]) => codes.includes(cause)) ?? [];
  return `${step}; or ${force}`;
}

export const portOf = (forward: Forward): string =>
  `${describePort(forward)}${familyOf(forward.address) === "ipv6" && !forward.hostIP ? " (IPv6)" : ""}`;

export const RESTART_PROXY = "restart kube-proxy on this node";

/** For rules that a runtime has written, and only it can write again. Without an ID it is for all containers. */
export function howToRestore(writer: RuntimeWriter, id?: string): string {
  if (writer === "netavark") return `podman network reload ${id ? shortId(id) : "--all"}`;
  return id
    ? "delete the pod, so that it is made anew"
    : "start any pod that has a hostPort, for which CRI-O writes that rule again";
}
