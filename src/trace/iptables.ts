// Parses one line of `iptables -S` into a rule that the trace can run, such as:
//   -A FORWARD ! -s 10.0.0.0/8 -p tcp -m comment --comment "web" -m multiport --dports 80,443 -j ACCEPT

import {
  canonicalAddress,
  canonicalCidr,
  type Family,
  familyOf,
  type Range,
  rangeOf,
  withoutPrefix,
} from "../cni/address.ts";
import { memoized } from "../host/collections.ts";
import { type Option, optionsIn } from "../netfilter/iptables/listing.ts";
import type { Kernel } from "../netfilter/kernel.ts";
import {
  anyOf,
  type Endpoint,
  hasAddressType,
  hasProtocol,
  hasTcpFlags,
  isAmong,
  isLinkNamed,
  isTracked,
  not,
  type Packet,
  type Side,
  singlePortOf,
  TCP_FLAGS,
  type Truth,
} from "./packet.ts";
import {
  changing,
  doing,
  matching,
  matchingSource,
  NEXT,
  NOTRACK,
  type PathRule,
  requiring,
  type Statement,
} from "./ruleset.ts";

const PORT_MODULES = /^(tcp|udp|sctp|multiport)$/;

/** Targets that change neither where a packet goes nor any field that the trace tests. */
const HARMLESS_TARGETS = /^(LOG|NFLOG|TRACE|AUDIT|TCPMSS|CHECKSUM|TOS|DSCP|CLASSIFY|SECMARK|CONNSECMARK)$/;

type Test = (packet: Packet) => Truth;

export type Ipsets = Pick<Kernel, "isInIpset" | "membersOf">;

/** Set `mayHaveLostMatches` if an older iptables has printed a newer one's rule, since it may omit matches. */
export function parseIptablesRule(text: string, ipsets: Ipsets, mayHaveLostMatches = false): PathRule {
  const options = optionsIn(text);
  const targetAt = options.findIndex(({ name }) => name === "-j" || name === "-g");
  const [matches, [target, ...settings]] =
    targetAt === -1 ? [options, []] : [options.slice(0, targetAt), options.slice(targetAt)];
  const source = matches.find(({ name }) => name === "-s");
  const sourceRange = source && addressRange(source.values[0] ?? "");
  const tests = matches.flatMap((option, index) => {
    if (option === source && sourceRange) return [];
    const moduleOptions = matches.filter(({ module }) => module === option.module).map(({ name }) => name);
    if (option.name === "-m" && option.module === "rpfilter")
      return [
        (packet: Packet) => (moduleOptions.includes("--invert") ? not(packet.hasReversePath) : packet.hasReversePath),
      ];
    // An ordinary packet has no routing header.
    if (option.name === "-m" && option.module === "rt") return [() => false];
    if (option.module === "rpfilter") return [];
    // A module with options is tested through those options.
    if (option.name === "-m")
      return matches[index + 1]?.name.startsWith("--") || /^(tcp|udp|sctp)$/.test(option.module)
        ? []
        : [() => undefined];
    const limit =
      option.module === "addrtype" ? moduleOptions.find((name) => name.startsWith("--limit-iface-")) : undefined;
    if (option.name === limit) return [];
    let test: Test;
    if (limit && matches[index + 1]?.name === limit) test = localOnLinkTest(option, limit);
    else if (option.name === "--match-set" && !moduleOptions.includes("--return-nomatch"))
      test = ipsetTest(option, ipsets);
    else test = testFor(option);
    return [option.isNegated ? (packet: Packet) => not(test(packet)) : test];
  });
  const ports = matches.find(
    ({ name, isNegated, module }) => /^--dports?$/.test(name) && !isNegated && PORT_MODULES.test(module),
  );
  if (mayHaveLostMatches && !ports && !matches.some(({ module }) => module === "mark")) tests.push(() => undefined);
  const test: Test = (packet) => {
    let isUnknown = false;
    for (const each of tests) {
      const truth = each(packet);
      if (truth === false) return false;
      isUnknown ||= truth === undefined;
    }
    return isUnknown ? undefined : true;
  };
  return {
    text,
    statements: [
      matching(test),
      ...(sourceRange ? [matchingSource(sourceRange, source.isNegated)] : []),
      ...(target ? [statementFor(target, settings)] : []),
    ],
    requires: [
      ...(ports ? requiring("port", portRanges(ports.values[0] ?? "")) : []),
      ...matches.flatMap(({ name, isNegated, values: [value = ""] }) =>
        /^-[sd]$/.test(name) && !isNegated
          ? requiring(name === "-s" ? "source" : "destination", [addressRange(value)])
          : [],
      ),
    ],
  };
}

function portRanges(list: string, separator = ":"): Range[] {
  return list.split(",").map((item) => {
    const [first = "", last = first] = item.split(separator);
    return [BigInt(first), BigInt(last)];
  });
}

/** Undefined for a netmask that is not a prefix. */
function addressRange(text: string): Range | undefined {
  const [first = "", last = first] = text.split("-").map((part) => canonicalCidr(part) ?? canonicalAddress(part) ?? "");
  return first && last ? [rangeOf(first)[0], rangeOf(last)[1]] : undefined;
}

function addressTest(side: Side, text: string): Test {
  const range = addressRange(text);
  return (packet) => range && isAmong(packet[side].address, [range]);
}

/**
 * For IPv6, addrtype also counts the host's own addresses as unicast, and a list with that type is not a simple "or".
 */
function addressTypeTest(side: Side, types: string[]): Test {
  return (packet) => {
    if (packet.family === "ipv6" && types.includes("unicast")) return types.length === 1 || undefined;
    return anyOf(types.map((type) => hasAddressType(packet[side], type)));
  };
}

/** `--dst-type LOCAL --limit-iface-in` tests whether the address belongs to the link on which the packet arrived. */
function localOnLinkTest({ name, values: [type] }: Option, limit: string): Test {
  return (packet) => {
    const { isLocal, link } = name === "--src-type" ? packet.source : packet.destination;
    const packetLink = limit === "--limit-iface-in" ? packet.inLink : packet.outLink;
    if (type !== "LOCAL") return undefined;
    return isLocal && (link && packetLink ? isLinkNamed(packetLink, link, "+") : undefined);
  };
}

/** `--match-set NAME dst,dst`, with a direction for each part of a member. */
function ipsetTest({ values: [name = "", directions = ""] }: Option, ipsets: Ipsets): Test {
  const [first = "source", second] = directions
    .split(",")
    .map((word): Side => (word === "src" ? "source" : "destination"));
  const isListed = listedAddressTest(name, ipsets);
  return (packet) => {
    const { family, protocol, [first]: endpoint } = packet;
    const ports = [singlePortOf(endpoint), second && singlePortOf(packet[second])];
    return ipsets.isInIpset(name, { family, protocol, address: endpoint.text, ports }) ?? isListed(endpoint, family);
  };
}

/** Tests an address that is only partly known against the set's members. A NetworkPolicy's set may hold only pods. */
function listedAddressTest(name: string, { membersOf }: Ipsets): (endpoint: Endpoint, family: Family) => Truth {
  const rangesFor = memoized((family: Family, isPodAddress: Endpoint["isPodAddress"]) => {
    // kube-router lists the pods that a policy selects as plain addresses, and an `ipBlock` as a subnet.
    const isPod = (member: string) =>
      (name.includes("KUBE-SRC-") && !member.includes("/")) ||
      (rangeOf(member)[0] === rangeOf(member)[1] && isPodAddress?.(withoutPrefix(member)));
    const members = membersOf(name)?.addresses?.filter((member) => familyOf(member) === family);
    return isPodAddress && members?.every(isPod) ? [] : members?.map(rangeOf);
  });
  return ({ address, isPodAddress }, family) => {
    const ranges = rangesFor(family, isPodAddress);
    return ranges && isAmong(address, ranges);
  };
}

function portTest(sides: Side[], list: string): Test {
  const ranges = portRanges(list);
  return (packet) => anyOf(sides.map((side) => isAmong(packet[side].port, ranges)));
}

/**
 * Tests the connection's original tuple. For an untracked packet the result depends on other options, so it is unknown.
 */
const ofOriginal =
  (test: Test): Test =>
  (packet) =>
    isTracked(packet) ? test({ ...packet, ...packet.original }) : undefined;

/** `VALUE[/MASK]` */
function markIn(text: string): [value: number, mask: number] {
  const [value = 0, mask = -1] = text.split("/").map(Number);
  return [value, mask];
}

const flagsIn = (list: string) =>
  Object.entries(TCP_FLAGS).reduce(
    (sum, [name, bit]) => (list === "ALL" || list.split(",").includes(name) ? sum | bit : sum),
    0,
  );

function testFor({ module, name, values: [value = "", second = ""] }: Option): Test {
  const words = value.toLowerCase().split(",");
  switch (`${PORT_MODULES.test(module) ? "l4" : module} ${name}`.trim()) {
    case "-s":
    case "iprange --src-range":
      return addressTest("source", value);
    case "-d":
    case "iprange --dst-range":
      return addressTest("destination", value);
    case "-p":
      return (packet) => hasProtocol(packet, value);
    case "-i":
      return ({ inLink }) => isLinkNamed(inLink, value, "+");
    case "-o":
      return ({ outLink }) => isLinkNamed(outLink, value, "+");
    case "-f":
      return () => false;
    case "l4 --dport":
    case "l4 --dports":
      return portTest(["destination"], value);
    case "l4 --sport":
    case "l4 --sports":
      return portTest(["source"], value);
    case "l4 --ports":
      return portTest(["source", "destination"], value);
    case "l4 --tcp-flags":
      return (packet) => hasTcpFlags(packet, flagsIn(value), flagsIn(second));
    case "statistic --mode":
      return () => true;
    case "statistic --probability":
      return () => Number(value) >= 1 || undefined;
    case "comment --comment":
    case "nfacct --nfacct-name":
      return () => true;
    case "conntrack --ctstate":
    case "state --state":
      return ({ ctState, isDnat, isSnat }) =>
        words.includes(ctState) ||
        (ctState !== "invalid" &&
          ctState !== "untracked" &&
          ((isDnat && words.includes("dnat")) || (isSnat && words.includes("snat"))));
    case "conntrack --ctorigsrc":
      return ofOriginal(addressTest("source", value));
    case "conntrack --ctorigdst":
      return ofOriginal(addressTest("destination", value));
    case "conntrack --ctorigsrcport":
      return ofOriginal(portTest(["source"], value));
    case "conntrack --ctorigdstport":
      return ofOriginal(portTest(["destination"], value));
    case "conntrack --ctproto":
      return ofOriginal((packet) => hasProtocol(packet, value));
    case "conntrack --ctdir":
      return ofOriginal(({ isReply }) => isReply === (value === "REPLY"));
    case "addrtype --src-type":
      return addressTypeTest("source", words);
    case "addrtype --dst-type":
      return addressTypeTest("destination", words);
    case "mark --mark":
    case "connmark --mark": {
      const [wanted, mask] = markIn(value);
      return (packet) => {
        if (module === "connmark" && !isTracked(packet)) return undefined;
        const mark = module === "mark" ? packet.mark : packet.ctMark;
        return mark === undefined ? undefined : (mark & mask) >>> 0 === wanted;
      };
    }
    default:
      return () => undefined;
  }
}

/**
 * CONNMARK's save and restore: clears the bits of `toMask` in `to`, then XORs in the bits of `from` within `fromMask`.
 */
function copyMark(to?: number, toMask?: number, from?: number, fromMask?: number): number | undefined {
  if (to === 0 && from === 0) return 0;
  if (to === undefined || from === undefined || !toMask || !fromMask) return undefined;
  return ((to & ~toMask) ^ (from & fromMask)) >>> 0;
}

function statementFor({ name, values: [target = ""] }: Option, settings: Option[]): Statement {
  const setting = (key: string) => settings.find((each) => each.name === key)?.values.join("");
  const applySetXmark = (old?: number) => {
    const [value, mask] = markIn(setting("--set-xmark") ?? "");
    return old === undefined || !setting("--set-xmark") ? undefined : ((old & ~mask) ^ value) >>> 0;
  };
  if (HARMLESS_TARGETS.test(target) || (target === "CT" && settings.every((each) => each.name === "--helper")))
    return () => NEXT;
  if (target === "NOTRACK" || (target === "CT" && setting("--notrack") !== undefined)) return NOTRACK;
  switch (target) {
    case "ACCEPT":
      return doing({ kind: "accept" });
    case "DROP":
    case "REJECT":
      return doing({ kind: "drop" });
    case "RETURN":
      return doing({ kind: "return" });
    case "DNAT":
      return dnatTo(setting("--to-destination") ?? "");
    case "SNAT":
      return doing({ kind: "snat", ...translationIn(setting("--to-source") ?? "") });
    case "REDIRECT":
      return doing({ kind: "dnat", ...translationIn(`:${setting("--to-ports") ?? ""}`), address: "local" });
    case "MASQUERADE":
      return doing({ kind: "snat", address: "local" });
    case "MARK":
      return changing(({ mark }) => ({ mark: applySetXmark(mark) }));
    case "CONNMARK":
      return changing((packet) => {
        if (!isTracked(packet)) return {};
        if (setting("--set-xmark")) return { ctMark: applySetXmark(packet.ctMark) };
        const [nfmask, ctmask] = ["--nfmask", "--ctmask"].map((key) => Number(setting(key)));
        const { mark, ctMark } = packet;
        return setting("--restore-mark") === undefined
          ? { ctMark: copyMark(ctMark, ctmask, mark, nfmask) }
          : { mark: copyMark(mark, nfmask, ctMark, ctmask) };
      });
    default:
      return doing(
        settings.length > 0 ? { kind: "unknown" } : { kind: name === "-g" ? "goto" : "jump", chain: target },
      );
  }
}

/** `10.0.0.2:9000-9002/7000` shifts a range: port 7000 becomes 9000, 7001 becomes 9001, and so on. */
function dnatTo(text: string): Statement {
  const [target = "", base] = text.split("/");
  const { address, port } = translationIn(target);
  if (!base || !port) return doing({ kind: "dnat", address, port });
  return ({ destination }) => {
    const offset = (singlePortOf(destination) ?? -1) - Number(base);
    const shifted = offset < 0 ? undefined : port[0] + (BigInt(offset) % (port[1] - port[0] + 1n));
    return [{ kind: "dnat", address, port: shifted === undefined ? port : [shifted, shifted] }];
  };
}

/** `10.0.0.2:80`, `[fd00::2]:80`, `fd00::2` or `:80-90`. */
function translationIn(text: string): { address?: string; port?: Range } {
  if (canonicalAddress(text)) return { address: canonicalAddress(text) };
  const [, host, ports] = /^\[?(.*?)\]?:(\d+(?:-\d+)?)?$/.exec(text) ?? [];
  if (host === undefined) return { address: "any" };
  return {
    address: host ? (canonicalAddress(host) ?? "any") : undefined,
    port: ports ? portRanges(ports, "-")[0] : undefined,
  };
}
