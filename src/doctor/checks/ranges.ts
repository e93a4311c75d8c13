import { contains, familyOf, numberOf, rangeOf } from "../../cni/address.ts";
import type { LeaseFile } from "../../cni/attachment.ts";
import type { Pool } from "../../cni/ipam.ts";
import { okValue } from "../../host/failure.ts";
import type { Survey } from "../../verdict/inquiry.ts";
import { needing } from "../check.ts";
import type { Finding } from "../findings.ts";

/** host-local goes by its files alone, so an empty or a young one takes up an address like any other. */
export const checkRanges = needing(["networks", "leaseFiles"], (survey, { networks, leaseFiles }) =>
  // A subnet that cannot be read is reported with `cidr-drift`.
  networks.flatMap(({ chain: { name }, addressing }) =>
    (okValue(addressing)?.pools ?? []).flatMap((pool) => findingOn(name, pool, leaseFiles[name] ?? [], survey)),
  ),
);

function findingOn(network: string, pool: Pool, files: LeaseFile[], { judgements }: Survey): Finding[] {
  const isIn = (address: string) =>
    pool.some(
      ({ subnet, range, gateway }) =>
        familyOf(subnet) === familyOf(address) && contains(range, rangeOf(address)) && numberOf(address) !== gateway,
    );
  const size = pool.reduce(
    (sum, { range, gateway }) => sum + range[1] - range[0] + (contains(range, [gateway, gateway]) ? 0n : 1n),
    0n,
  );
  const taken = files.filter(({ address }) => isIn(address));
  if (BigInt(taken.length) < size) return [];

  const verdictOn = new Map(
    judgements.flatMap(({ owner, verdict }) => owner.leases.map(({ address }) => [address, verdict])),
  );
  const kinds = Map.groupBy(taken, ({ address, text }) =>
    text.trim() === "" ? "an empty file" : `a pod that is ${verdictOn.get(address) ?? "unknown"}`,
  );
  const isHonest = kinds.size === 1 && kinds.has("a pod that is live");
  return [
    {
      code: "range-full",
      network,
      message: `no pod can start on ${network}: all ${size} addresses of ${pool.map(({ subnet }) => subnet).join(", ")} are leased`,
      evidence: [...kinds].map(([kind, some]) => `${some.length} to ${kind}`),
      fix: isHonest
        ? "move pods off this node, or widen its range"
        : "ledger gc --all; leases under two minutes old also need --grace-seconds 0",
    },
  ];
}
