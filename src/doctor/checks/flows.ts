import { describeForward, describePort, overlapping } from "../../cni/ports.ts";
import { count } from "../../host/text.ts";
import { liveRequests } from "../../trace/ports.ts";
import { nameOf } from "../../verdict/owners.ts";
import { needing } from "../check.ts";

export const checkFlows = needing(["pinnedFlows"], (survey, { pinnedFlows }) => {
  const requestsOn = overlapping(pinnedFlows.length > 0 ? liveRequests(survey) : [], ({ target }) => target.forward);
  return [...Map.groupBy(pinnedFlows, describeForward)].flatMap(([forward, flows]) =>
    flows.slice(0, 1).map((flow) => {
      const target = requestsOn(flow)[0]?.target;
      const goesTo = flow.address === flow.hostIP ? "the host itself" : flow.address;
      return {
        code: "pinned-flow",
        forwards: [flow],
        message: `${describePort({ ...flow, hostIP: undefined })} is dead for ${count(flows.length, "steady sender")}, whose packets still go to ${goesTo}`,
        evidence: [
          `connection tracking has ${forward}`,
          target
            ? `the rules now lead to ${nameOf(target.judgement.owner)}, at ${target.forward.address}`
            : `nothing holds ${flow.address}`,
        ],
        fix: "ledger gc",
      };
    }),
  );
});
