import { contains, familyOf, numberOf, rangeOf } from "../../cni/address.ts";
import type { LeaseFile } from "../../cni/attachment.ts";
import type { Pool } from "../../cni/ipam.ts";
import { addressingOf, leaseDirOf } from "../../cni/ipam.ts";
import { readLeaseFiles } from "../../cni/leases.ts";
import { attempt } from "../../host/attempt.ts";
import { isSameDir } from "../../runtimes/layout.ts";
import type { Survey } from "../../verdict/inquiry.ts";
import { forEachNetwork } from "../chains-in-use.ts";
import type { Check, Finding } from "../findings.ts";

/** host-local goes by its files alone, so an empty or a young one takes up an address like any other. */
export const checkRanges: Check = (survey, { cni, settings }) => {
  const files = readLeaseFiles(settings.leaseDir, cni().chains);
  return forEachNetwork("range-full", survey, cni().chains, (chain) => {
    // A subnet that cannot be read is reported with `cidr-drift`.
    const addressing = attempt(() => addressingOf(chain));
    const own = files.filter(
      ({ network, dir }) =>
        network === chain.name && isSameDir(dir ?? settings.leaseDir, leaseDirOf(chain) ?? settings.leaseDir),
    );
    return ((addressing.ok && addressing.value?.pools) || []).flatMap((pool) =>
      findingOn(chain.name, pool, own, survey),
    );
  });
};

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
