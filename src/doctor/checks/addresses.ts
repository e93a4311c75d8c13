// Pod addresses: outside their subnet, used up, or given out twice.

import { contains, familyOf, inSubnets, numberOf, rangeOf, subnetOf } from "../../cni/address.ts";
import type { LeaseFile } from "../../cni/attachment.ts";
import type { Conflist } from "../../cni/conflist.ts";
import type { Addressing, Pool } from "../../cni/ipam.ts";
import { isOlderThan } from "../../host/boot-stamp.ts";
import { okValue } from "../../host/failure.ts";
import { advice, command, RECREATE_POD } from "../../host/fix.ts";
import { count } from "../../host/text.ts";
import { describeNetns, portOn } from "../../netns/netns.ts";
import { addressesOf } from "../../store/record.ts";
import { duplicatesOf } from "../../verdict/holders.ts";
import { nameOf } from "../../verdict/owners.ts";
import { leakedLeases } from "../../verdict/plan.ts";
import { subjectOf } from "../../verdict/removal.ts";
import type { Survey } from "../../verdict/survey.ts";
import { GC_ALL } from "../advice.ts";
import { type Finding, needing, withReading } from "../findings.ts";

export const checkSubnets = needing(["networks"], (survey, { networks }) =>
  networks.flatMap(({ chain, addressing }) =>
    withReading(`cidr-drift of ${chain.name}`, addressing, (known) =>
      known ? serviceDriftFindings(chain, known, survey) : [],
    ),
  ),
);

/** The live pods on a network, each with its current addresses. */
export const livePodsOn = (network: string, { judgements }: Survey) =>
  judgements
    .filter(({ owner, verdict }) => verdict === "live" && owner.network === network)
    .map(({ owner, outdated }) => {
      const known = owner.records.length > 0 ? owner.records.flatMap(addressesOf) : owner.addresses;
      return { owner, addresses: known.filter((address) => !outdated.includes(address)) };
    });

/** host-local looks only at its files, so an empty or a recent lease file uses up an address like any other. */
export const checkRanges = needing(["networks", "leaseFiles"], (survey, { networks, leaseFiles }) =>
  // A subnet that cannot be read is reported with `cidr-drift`.
  networks.flatMap(({ chain: { name }, addressing }) =>
    (okValue(addressing)?.pools ?? []).flatMap((pool) => findingOnPool(name, pool, leaseFiles[name] ?? [], survey)),
  ),
);

/** An address is given out twice if its lease is lost, or if a DEL frees it while its namespace remains. */
export const checkDuplicates = needing([], (survey) => {
  const { judgements, facts } = survey;
  const live = judgements.filter(({ verdict }) => verdict === "live");
  const claims = live.flatMap((judgement) =>
    judgement.owner.addresses.flatMap((address) =>
      judgement.outdated.includes(address) ? [] : { address, judgement, owner: judgement.owner },
    ),
  );
  return [...Map.groupBy(claims, ({ address, owner }) => `${owner.network} ${address}`).values()].flatMap(
    (claimants): Finding[] => {
      const [first] = claimants;
      if (!first) return [];
      const { address, owner, judgement } = first;
      const holders = facts.unnestedHoldersOf(address).filter(({ pids }) => pids.length > 0);
      // The second pod may have no record, lease or rule. Then only its link on the same bridge shows its network.
      const bridge = facts.bridgeFor(address);
      const onBridge = holders.filter((netns) => portOn(bridge, netns));
      const users = claimants.length > 1 ? holders : onBridge;
      if (users.length < 2)
        return duplicatesOf(judgement, address, survey).map(({ netns, link, fix }) => ({
          code: "duplicate-address",
          ...subjectOf(owner),
          message: `another namespace also answers for a live pod's address ${address}, so its packets go to either`,
          evidence: [`${describeNetns(netns)} holds it, behind ${link.name}`],
          ...fix,
        }));
      return [
        {
          code: "duplicate-address",
          ...subjectOf(owner),
          message: `${count(users.length, "live pod")} have ${address}, so its packets go to either`,
          evidence: [
            `it is assigned to ${claimants.map((each) => nameOf(each.owner)).join(", ")}`,
            ...users.map((netns) => `${describeNetns(netns)} holds it`),
          ],
          ...advice("delete these pods, so that they are recreated"),
        },
      ];
    },
  );
});

function serviceDriftFindings(conflist: Conflist, { subnets, source, bridge }: Addressing, survey: Survey): Finding[] {
  const isConfigured = inSubnets(subnets);
  const outside = (addresses: string[]) => addresses.filter((address) => !isConfigured(address));
  const about = { code: "cidr-drift" as const, evidence: [`${source} gives ${subnets.join(", ")}`] };

  const findings = livePodsOn(conflist.name, survey).flatMap(({ owner, addresses }): Finding[] => {
    const strays = outside(addresses);
    const message = `a live pod's address ${strays.join(", ")} is outside the configured subnet`;
    return strays.length > 0 ? [{ ...about, ...subjectOf(owner), message, ...RECREATE_POD }] : [];
  });
  const [link] = survey.facts.linksNamed(bridge);
  const onBridge = survey.facts.view?.hostAddresses.filter(({ linkIndex }) => linkIndex === link?.index) ?? [];
  // With a wider prefix, the bridge takes the packets for other nodes' pods. With a narrower one, some local pods get
  // no route.
  const strays = onBridge
    .map(({ address, prefixLength }) => `${address}/${prefixLength}`)
    .filter((cidr) => !subnets.includes(subnetOf(cidr)));
  if (strays.length > 0) {
    const message = `the bridge ${bridge} has ${strays.join(", ")}, which does not fit the configured subnet`;
    findings.push({
      ...about,
      network: conflist.name,
      message,
      ...advice(`drain the node, then run "${command`ip link delete ${bridge ?? ""}`.fix}"`),
    });
  }
  return findings;
}

function findingOnPool(network: string, pool: Pool, files: LeaseFile[], { judgements, facts }: Survey): Finding[] {
  const isInPool = (address: string) =>
    pool.some(
      ({ subnet, range, gateway }) =>
        familyOf(subnet) === familyOf(address) && contains(range, rangeOf(address)) && numberOf(address) !== gateway,
    );
  const size = pool.reduce(
    (sum, { range, gateway }) => sum + range[1] - range[0] + (contains(range, [gateway, gateway]) ? 0n : 1n),
    0n,
  );
  const taken = files.filter(({ address }) => isInPool(address));
  if (BigInt(taken.length) < size) return [];

  const verdictOn = new Map(
    judgements.flatMap(({ owner, verdict }) => owner.leases.map(({ address }) => [address, verdict])),
  );
  const kinds = Map.groupBy(taken, ({ address, text }) =>
    text.trim() === "" ? "an empty file" : `a pod that is ${verdictOn.get(address) ?? "unknown"}`,
  );
  const leaked = new Set(
    judgements.flatMap((judgement) => leakedLeases(judgement, facts)).map(({ address }) => address),
  );
  const isCollectable = ({ address, text, writtenMs }: LeaseFile) =>
    leaked.has(address) || (text.trim() === "" && isOlderThan(facts.evidence.graceSeconds, writtenMs, facts.now));
  const areAllLive = kinds.size === 1 && kinds.has("a pod that is live");
  const otherwise = areAllLive
    ? "move pods off this node, or widen its range"
    : `wait ${facts.evidence.graceSeconds} s, in which a new lease may still get its pod, then run "ledger gc --all"`;
  return [
    {
      code: "range-full",
      network,
      message: `no pod can start on ${network}: all ${size} addresses of ${pool.map(({ subnet }) => subnet).join(", ")} are leased`,
      evidence: [...kinds].map(([kind, leases]) => `${leases.length} to ${kind}`),
      ...(taken.some(isCollectable) ? GC_ALL : advice(otherwise)),
    },
  ];
}
