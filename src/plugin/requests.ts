import { describePorts } from "../cni/ports.ts";
import { shortId } from "../host/text.ts";
import type { SweepAnswer, SweepRequest } from "../store/queue.ts";

/** The request of a call that speaks for no pod. */
export const WHOLE_NODE: SweepRequest = { reach: "all", forwards: [] };

/** What a call must say when no sweep has looked at its rules. */
export function unserved({ call, forwards }: SweepRequest, why: string): SweepAnswer[number] {
  return call?.verb === "ADD" && forwards.length > 0
    ? {
        code: "port-blocked",
        reason: `${describePorts(forwards)} of ${shortId(call.id)} may be blocked: ${why}`,
        mayMend: true,
      }
    : { code: "rules-left", reason: `dead rules may remain: ${why}`, mayMend: true };
}
