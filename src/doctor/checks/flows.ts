import { describeForward, describePort } from "../../cni/ports.ts";
import { count } from "../../host/text.ts";
import { needing } from "../snapshot.ts";

export const checkFlows = needing(["pinnedFlows"], (_, { pinnedFlows }) =>
  [...Map.groupBy(pinnedFlows, describeForward)].flatMap(([forward, flows]) =>
    flows.slice(0, 1).map((flow) => ({
      code: "pinned-flow",
      message: `${describePort({ ...flow, hostIP: undefined })} is dead for ${count(flows.length, "steady sender")}, whose packets still go to ${flow.address}`,
      evidence: [`connection tracking has ${forward}`, `nothing holds ${flow.address}`],
      fix: "ledger gc",
    })),
  ),
);
