import { isNearlyFull } from "../../netfilter/chains.ts";
import { needing } from "../check.ts";

/** The count moves with every packet, so a table that overflows is seldom met at its very limit. */
const FULL = 0.99;
/** A hostPort is NAT, and NAT needs an entry for each new connection. */
export const checkConntrack = needing(["conntrackTable"], (_, { conntrackTable }) => {
  if (!conntrackTable || !isNearlyFull(conntrackTable)) return [];
  const { count, limit } = conntrackTable;
  const evidence = [`it has ${count} entries, and nf_conntrack_max is ${limit}`];
  if (count < FULL * limit)
    return [{ note: "conntrack-filling", message: "the connection tracking table is nearly full", evidence }];
  return [
    {
      code: "conntrack-full",
      message: "the connection tracking table is full, so new connections are dropped",
      evidence,
      fix: `sysctl -w net.netfilter.nf_conntrack_max=${2 * limit}; under kube-proxy, raise its conntrack.maxPerCore too`,
    },
  ];
});
