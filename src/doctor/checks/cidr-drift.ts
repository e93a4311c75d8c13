import { inSubnets, subnetOf } from "../../cni/address.ts";
import type { Conflist } from "../../cni/conflist.ts";
import type { Addressing } from "../../cni/ipam.ts";
import { addressesOf } from "../../store/record.ts";
import type { Survey } from "../../verdict/inquiry.ts";
import { subjectOf } from "../../verdict/removal.ts";
import { needing, withReading } from "../check.ts";
import type { Finding } from "../findings.ts";

export const checkSubnets = needing(["networks"], (survey, { networks }) =>
  networks.flatMap(({ chain, addressing }) =>
    withReading(`cidr-drift of ${chain.name}`, addressing, (known) => (known ? driftIn(chain, known, survey) : [])),
  ),
);

/** Each with the addresses that it has now. */
export const livePodsOn = (network: string, { judgements }: Survey) =>
  judgements
    .filter(({ owner, verdict }) => verdict === "live" && owner.network === network)
    .map(({ owner, outdated }) => {
      const known = owner.records.length > 0 ? owner.records.flatMap(addressesOf) : owner.addresses;
      return { owner, addresses: known.filter((address) => !outdated.includes(address)) };
    });

function driftIn(conflist: Conflist, { subnets, source, bridge }: Addressing, survey: Survey): Finding[] {
  const isConfigured = inSubnets(subnets);
  const outside = (addresses: string[]) => addresses.filter((address) => !isConfigured(address));
  const about = { code: "cidr-drift" as const, evidence: [`${source} gives ${subnets.join(", ")}`] };

  const findings = livePodsOn(conflist.name, survey).flatMap(({ owner, addresses }): Finding[] => {
    const strays = outside(addresses);
    const message = `a live pod's address ${strays.join(", ")} is outside the configured subnet`;
    return strays.length > 0
      ? [{ ...about, ...subjectOf(owner), message, fix: "delete the pod, so that it is made anew" }]
      : [];
  });
  const [link] = survey.facts.linksNamed(bridge);
  const onBridge = survey.facts.view?.hostAddresses.filter(({ linkIndex }) => linkIndex === link?.index) ?? [];
  // With a wider prefix the bridge swallows the packets for other nodes' pods, and with a narrower one it misses its own.
  const strays = onBridge
    .map(({ address, prefixLength }) => `${address}/${prefixLength}`)
    .filter((cidr) => !subnets.includes(subnetOf(cidr)));
  if (strays.length > 0) {
    const message = `the bridge ${bridge} has ${strays.join(", ")}, which does not fit the configured subnet`;
    findings.push({ ...about, network: conflist.name, message, fix: `drain the node, then: ip link delete ${bridge}` });
  }
  return findings;
}
