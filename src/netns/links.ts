// Read from /proc/self/net, which follows our network namespace. /sys/class/net follows whoever mounted it.

import { readFileSync } from "node:fs";
import { isInterfaceName } from "../cni/schema.ts";
import { readIfPresent } from "../host/files.ts";
import { distinct } from "../host/text.ts";
import { parseLinkIndexes, parseLinkNames } from "./proc-net.ts";

export interface Link {
  name: string;
  /** Unknown for a link that is down on a kernel without IPv6. */
  index?: number;
}

const NET = "/proc/self/net";

export function readLinks(): Link[] {
  const indexes = multicastIndexes();
  return linkNames().map((name) => ({ name, index: indexes.get(name) ?? ipv6IndexOf(name) }));
}

export function readLink(name: string): Link | undefined {
  if (!isInterfaceName(name)) return undefined;
  const index = ipv6IndexOf(name) ?? multicastIndexes().get(name);
  return index !== undefined || linkNames().includes(name) ? { name, index } : undefined;
}

/** Read twice: when a link goes between two pages of the file, the kernel can skip another. */
const linkNames = () => distinct([1, 2].flatMap(() => parseLinkNames(readFileSync(`${NET}/dev`, "utf8"))));

const multicastIndexes = () =>
  parseLinkIndexes(`${readIfPresent(`${NET}/igmp`) ?? ""}${readIfPresent(`${NET}/dev_mcast`) ?? ""}`);

function ipv6IndexOf(name: string): number | undefined {
  const [, index] = /^ifIndex\s+(\d+)/.exec(readIfPresent(`${NET}/dev_snmp6/${name}`) ?? "") ?? [];
  return index ? Number(index) : undefined;
}
