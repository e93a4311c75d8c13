// Connection tracking: flows that are pinned to an old target, and a full table.

import { describeForward, describePort, overlapping } from "../../cni/ports.ts";
import { command } from "../../host/fix.ts";
import { count } from "../../host/text.ts";
import { isNearlyFull } from "../../netfilter/chains.ts";
import { liveRequests } from "../../trace/requests.ts";
import { nameOf } from "../../verdict/owners.ts";
import { GC } from "../advice.ts";
import { needing } from "../findings.ts";

/** The count changes constantly, so a table that overflows is seldom read at exactly its limit. */
const FULL_RATIO = 0.99;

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
        ...GC,
      };
    }),
  );
});

/** A hostPort uses NAT, which needs a conntrack entry for each new connection. */
export const checkConntrack = needing(["conntrackTable"], (_, { conntrackTable }) => {
  if (!conntrackTable || !isNearlyFull(conntrackTable)) return [];
  const { count, limit } = conntrackTable;
  const evidence = [`it has ${count} entries, and nf_conntrack_max is ${limit}`];
  if (count < FULL_RATIO * limit)
    return [{ note: "conntrack-filling", message: "the connection tracking table is nearly full", evidence }];
  return [
    {
      code: "conntrack-full",
      message: "the connection tracking table is full, so new connections are dropped",
      evidence: [...evidence, "kube-proxy sets that limit at each start, from its conntrack.maxPerCore"],
      ...command`sysctl -w net.netfilter.nf_conntrack_max=${2 * limit}`,
    },
  ];
});
