import { describeForward, describePort } from "../../cni/ports.ts";
import { count } from "../../host/text.ts";
import { findPinnedFlows } from "../../sweep/pinned-flows.ts";
import type { Check } from "../findings.ts";

export const checkFlows: Check = async (survey, env) =>
  [...Map.groupBy(await findPinnedFlows(env, survey), describeForward)].flatMap(([forward, flows]) =>
    flows.slice(0, 1).map((flow) => ({
      code: "pinned-flow",
      message: `${describePort({ ...flow, hostIP: undefined })} is dead for ${count(flows.length, "steady sender")}, whose packets still go to ${flow.address}`,
      evidence: [`connection tracking has ${forward}`, `nothing holds ${flow.address}`],
      fix: "ledger gc",
    })),
  );
