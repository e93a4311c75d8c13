// Reads a network's address ranges, lease directory and ipMasq setting from its configuration.

import { existsSync } from "node:fs";
import { join } from "node:path";
import * as z from "zod/mini";
import { distinct } from "../host/collections.ts";
import { attempt, okValue } from "../host/failure.ts";
import { readIfPresent, readText } from "../host/files.ts";
import { bigNumber, decode, type Infer, maybeText, nullableList, nullableText } from "../host/schema.ts";
import { canonicalAddress, canonicalCidr, cidrSchema, familyOf, numberOf, rangeOf, subnetOf } from "./address.ts";
import type { Conflist } from "./conflist.ts";

const mainPlugin = z.lazy(() => {
  const range = z.object({
    subnet: nullableText(),
    rangeStart: nullableText(),
    rangeEnd: nullableText(),
    gateway: nullableText(),
  });
  const ipam = z.nullish(
    z.object({ ...range.shape, type: nullableText(), dataDir: nullableText(), ranges: nullableList(z.array(range)) }),
  );
  const common = {
    type: nullableText(),
    bridge: nullableText(),
    ipam,
    ipMasq: z.nullish(z.boolean()),
    ipMasqBackend: nullableText(),
  };
  return z.object({
    ...common,
    subnetFile: nullableText(),
    dataDir: nullableText(),
    delegate: z.nullish(z.object(common)),
  });
});

const FLANNEL_SUBNET_FILE = "/run/flannel/subnet.env";
const FLANNEL_DATA_DIR = "/var/lib/cni/flannel";

/** The plugin that makes the interface. It need not be the first: Nomad's chain begins with loopback. */
function mainPluginOf({ plugins }: Conflist) {
  const main = plugins
    .flatMap((plugin) => mainPlugin.safeParse(plugin).data ?? [])
    .find(({ type, ipam }) => type === "flannel" || ipam?.type);
  if (main?.type !== "flannel") return main && { ...main, isFlannel: false };
  // flannel runs bridge and host-local, unless it is told otherwise.
  const { type = "bridge", ...delegate } = main.delegate ?? {};
  const ipam = main.ipam ?? delegate.ipam;
  return {
    ...delegate,
    type,
    ipam: { ...ipam, type: ipam?.type ?? "host-local" },
    subnetFile: main.subnetFile,
    dataDir: main.dataDir,
    isFlannel: true,
  };
}

/** Every program that an ADD runs. */
export function pluginTypesOf(conflist: Conflist): string[] {
  const main = mainPluginOf(conflist);
  return distinct(
    [...conflist.plugins.map(({ type }) => type), main?.type, main?.ipam?.type].flatMap((type) => type || []),
  );
}

/** Where host-local keeps this network's leases, if its configuration says. */
export function leaseDirOf(conflist: Conflist): string | undefined {
  const { type, dataDir } = mainPluginOf(conflist)?.ipam ?? {};
  return type === "host-local" && dataDir?.startsWith("/") ? dataDir : undefined;
}

/** host-local gives a pod one address from each pool. */
const poolSchema = () =>
  z.array(
    z.object({ subnet: cidrSchema(), range: z.readonly(z.tuple([bigNumber(), bigNumber()])), gateway: bigNumber() }),
  );
export type Pool = Infer<typeof poolSchema>;

export const addressingSchema = () =>
  z.object({
    pools: z.array(poolSchema()),
    subnets: z.array(cidrSchema()),
    /** Where the ranges were read from. */
    source: z.string(),
    bridge: maybeText(),
  });
export type Addressing = Infer<typeof addressingSchema>;

type WrittenRange = Partial<Record<"subnet" | "rangeStart" | "rangeEnd" | "gateway", string | null>>;

const rangesIn = (ipam: WrittenRange & { ranges?: WrittenRange[][] | null }) => [
  ...(ipam.subnet ? [[ipam]] : []),
  ...(ipam.ranges ?? []),
];
const isPodCidr = ({ subnet }: WrittenRange) => /^usePodCidr/i.test(subnet ?? "");

/** Whether the network allocates from the Node's podCIDR. A literal subnet may or may not be a copy of the podCIDR. */
export function podCidrUseOf(conflist: Conflist): "always" | "maybe" | "never" {
  const main = mainPluginOf(conflist);
  if (main?.ipam?.type !== "host-local") return "never";
  return main.isFlannel || rangesIn(main.ipam).flat().some(isPodCidr) ? "always" : "maybe";
}

/**
 * Undefined if the node's files do not give the subnet, as with Calico's own IPAM or DHCP. Throws if flannel's subnet
 * file cannot be read.
 */
export function addressingOf(conflist: Conflist): Addressing | undefined {
  const main = mainPluginOf(conflist);
  if (main?.ipam?.type !== "host-local") return undefined;
  const bridge = main.type === "bridge" ? (main.bridge ?? "cni0") : undefined;
  const written = rangesIn(main.ipam);
  // `usePodCidr` means the Node's podCIDR, which Canal's flannel also writes to its subnet file.
  const usesPodCidr = written.flat().some(isPodCidr);
  const file = subnetFileOf(conflist) ?? (usesPodCidr && FLANNEL_SUBNET_FILE);
  if (file && !existsSync(file)) return undefined;

  const pools = (file ? flannelRanges(file) : written).map((ranges) => ranges.flatMap(poolRangeOf));
  if (pools.length === 0 || pools.some((pool) => pool.length === 0)) return undefined;
  return {
    pools,
    subnets: pools.flat().map(({ subnet }) => subnet),
    source: file || "host-local's configuration",
    bridge,
  };
}

function flannelRanges(file: string): { subnet?: string }[][] {
  const ranges = [...readText(file).matchAll(/^FLANNEL_(?:IPV6_)?SUBNET=(\S+)/gm)].map(([, subnet]) => [{ subnet }]);
  if (ranges.length === 0) throw new Error(`${file} names no subnet`);
  return ranges;
}

function poolRangeOf(written: WrittenRange): Pool {
  const cidr = canonicalCidr(written.subnet ?? "");
  if (!cidr) return [];
  const [first, last] = rangeOf(cidr);
  const numberOr = (text: string | null | undefined, otherwise: bigint) => {
    const address = canonicalAddress(text ?? "");
    return address ? numberOf(address) : otherwise;
  };
  const range = [
    numberOr(written.rangeStart, first + 1n),
    numberOr(written.rangeEnd, familyOf(cidr) === "ipv4" ? last - 1n : last),
  ] as const;
  return [{ subnet: subnetOf(cidr), range, gateway: numberOr(written.gateway, first + 1n) }];
}

export type IpMasqBackend = "iptables" | "nftables";

/** The backend in which the main plugin masquerades this container, if it does. */
export function ipMasqOf(conflist: Conflist, id: string): IpMasqBackend | undefined {
  const main = mainPluginOf(conflist);
  // flannel takes ipMasq from its daemon at each ADD, and saves the configuration that it gave the bridge plugin.
  const kept = main?.isFlannel ? readIfPresent(join(main.dataDir ?? FLANNEL_DATA_DIR, id)) : undefined;
  const decoded = attempt(() => decode(mainPlugin, kept ?? ""));
  const { type, ipMasq, ipMasqBackend } = okValue(decoded) ?? main ?? {};
  if (!ipMasq || (type !== "bridge" && type !== "ptp")) return undefined;
  return ipMasqBackend === "nftables" ? "nftables" : "iptables";
}

/** The file that flannel's daemon writes, and without which its plugin fails every ADD. */
export function subnetFileOf(conflist: Conflist): string | undefined {
  const main = mainPluginOf(conflist);
  return main?.isFlannel ? (main.subnetFile ?? FLANNEL_SUBNET_FILE) : undefined;
}
