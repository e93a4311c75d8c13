import type { Family } from "../cni/address.ts";
import type { IpsetProbe } from "../netfilter/ipset.ts";
import type { Inside } from "../netns/listeners.ts";
import type { Arrival, LinkSetting } from "../netns/routes.ts";
import type { Ruleset } from "./ruleset.ts";

/** What a trace asks as it goes, beside the rules. */
export interface Kernel {
  /** The index of the link that a packet leaves by. Undefined if it gets no route, and 0 if that is not known. */
  routeTo(address: string, arrival?: Arrival): number | undefined;
  /** Whether a sysctl of that link is on, by itself or through `all`. */
  isOn(setting: LinkSetting, family: Family, link: string): boolean;
  isFiltered(bridge: string, family: Family): boolean;
  isPromiscuous(bridge: string): boolean;
  hairpins(port: string): boolean;
  isInIpset(name: string, probe: IpsetProbe): boolean | undefined;
  /** That of the default route in a process's namespace. */
  gatewayOf(pid: number, family: Family): string | undefined;
  insideOf(pid: number): Inside | undefined;
}

/** For a node that cannot be asked. It blames nothing, and without a route no packet is said to reach its pod. */
export const SILENT_KERNEL: Kernel = {
  routeTo: () => 0,
  isOn: () => true,
  isFiltered: () => true,
  isPromiscuous: () => false,
  hairpins: () => true,
  isInIpset: () => undefined,
  gatewayOf: () => undefined,
  insideOf: () => undefined,
};

/** A node's rules and its kernel, live or as they were saved. */
export interface Netfilter {
  kernel: Kernel;
  ruleset: Ruleset;
  /** Runs `compute` on each item, again and again until it has had every chain and set that it asks for. */
  settle<Item, Value>(items: Item[], compute: (item: Item) => Value): Promise<Value[]>;
}
