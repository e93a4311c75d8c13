import * as z from "zod/mini";
import { canonicalCidr, inSubnets } from "../../cni/address.ts";
import type { Conflist } from "../../cni/conflist.ts";
import { readText } from "../../host/files.ts";
import { addressesOf } from "../../store/record.ts";
import type { Survey } from "../../verdict/inquiry.ts";
import { subjectOf } from "../../verdict/owners.ts";
import { chainsInUse } from "../chains-in-use.ts";
import { type Check, type Finding, orUnchecked } from "../findings.ts";

const range = z.object({ subnet: z.optional(z.string()) });
const mainPlugin = z.object({
  type: z.string(),
  bridge: z.optional(z.string()),
  subnetFile: z.optional(z.string()),
  delegate: z.optional(z.object({ bridge: z.optional(z.string()) })),
  ipam: z.optional(
    z.object({ ...range.shape, type: z.optional(z.string()), ranges: z.nullish(z.array(z.array(range))) }),
  ),
});

interface Layout {
  subnets: string[];
  source: string;
  bridge?: string;
}

export const checkSubnets: Check = async (survey, { cni }) => {
  const inUse = chainsInUse(survey, cni().chains).filter(
    (chain, _, all) => all.find(({ name }) => name === chain.name) === chain,
  );
  return (
    await Promise.all(
      inUse.map((conflist) => orUnchecked(`cidr-drift of ${conflist.name}`, () => driftIn(conflist, survey))),
    )
  ).flat();
};

/** Throws if the subnet that is configured cannot be read. */
function driftIn(conflist: Conflist, survey: Survey): Finding[] {
  const layout = layoutOf(conflist);
  if (!layout) return [];
  const { subnets, source, bridge } = layout;
  const isConfigured = inSubnets(subnets);
  const outside = (addresses: string[]) => addresses.filter((address) => !isConfigured(address));
  const about = { code: "cidr-drift" as const, evidence: [`${source} gives ${subnets.join(", ")}`] };

  const findings = survey.judgements
    .filter(({ owner, verdict }) => verdict === "live" && owner.network === conflist.name)
    .flatMap(({ owner, outdated }): Finding[] => {
      const current = owner.records.length > 0 ? owner.records.flatMap(addressesOf) : owner.addresses;
      const strays = outside(current.filter((address) => !outdated.includes(address)));
      const message = `a live pod's address ${strays.join(", ")} is outside the configured subnet`;
      return strays.length > 0
        ? [{ ...about, ...subjectOf(owner), message, fix: "delete the pod, so that it is made anew" }]
        : [];
    });
  const [link] = survey.facts.linksNamed(bridge);
  const onBridge = survey.facts.view?.hostAddresses.filter(({ linkIndex }) => linkIndex === link?.index) ?? [];
  const strays = outside(onBridge.map(({ address }) => address));
  if (strays.length > 0) {
    const message = `the bridge ${bridge} has ${strays.join(", ")}, outside the configured subnet`;
    findings.push({ ...about, network: conflist.name, message, fix: `drain the node, then: ip link delete ${bridge}` });
  }
  return findings;
}

/** Undefined where the subnet is not on the node: Calico's own IPAM, `usePodCidr`, DHCP. */
function layoutOf({ plugins }: Conflist): Layout | undefined {
  const { type, bridge, subnetFile = "/run/flannel/subnet.env", delegate, ipam } = mainPlugin.parse(plugins[0]);
  if (type === "flannel") {
    const variables = readText(subnetFile).matchAll(/^FLANNEL_(?:IPV6_)?SUBNET=(\S+)/gm);
    const subnets = [...variables].flatMap(([, subnet = ""]) => canonicalCidr(subnet) ?? []);
    if (subnets.length === 0) throw new Error(`${subnetFile} names no subnet`);
    return { subnets, source: subnetFile, bridge: delegate?.bridge ?? "cni0" };
  }
  if (ipam?.type !== "host-local") return undefined;
  const written = [ipam, ...(ipam.ranges?.flat() ?? [])].flatMap(({ subnet }) => subnet ?? []);
  const subnets = written.flatMap((subnet) => canonicalCidr(subnet) ?? []);
  if (subnets.length === 0 || subnets.length < written.length) return undefined;
  return { subnets, source: "host-local's configuration", bridge: type === "bridge" ? (bridge ?? "cni0") : undefined };
}
