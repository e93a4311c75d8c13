// Translates a rule of `iptables -L`, with any of -n, -v and --line-numbers, into a line of `iptables -S`:
//
//   3   12  720 DNAT  6  --  eth0 *  !10.0.0.0/8  0.0.0.0/0  tcp dpt:80 to:10.42.0.2:80

import { once } from "../../host/collections.ts";
import { readIfPresent } from "../../host/files.ts";
import {
  addressOption,
  commentOption,
  option,
  phrase,
  protocolNamed,
  ruleLine,
  translated,
  UNREADABLE,
} from "./translate.ts";

const COUNT = String.raw`\d+[KMGT]?\s+`;
const PROTOCOL = String.raw`(!?)(\d{1,3}|all|tcp|udp|sctp|udplite|icmp|icmpv6|ipv6-icmp|igmp|esp|ah|gre|ipencap|vrrp|dccp)`;
const ADDRESS = String.raw`(!?)([\w:][\w.:/-]*)`;
/** The target is blank in a rule that only counts, and ip6tables before 1.8.9 leaves the column `opt` blank. */
const columns = (counts: string, links: string) =>
  new RegExp(
    String.raw`^${counts}(?:([A-Za-z]\S*)\s+)?${PROTOCOL}\s+(?:--\s+|(?=.*(?:anywhere|::)))${links}${ADDRESS}\s+${ADDRESS}(?:\s+(.*))?$`,
  );
const VERBOSE = columns(`(?:${COUNT}){2,3}`, String.raw`(\S+)\s+(\S+)\s+`);
const PLAIN = columns(`(?:${COUNT})?`, "()()");

/** These programs write no match on a link, so their rules are whole even in a listing without -v. */
const WITHOUT_LINKS = /^(CNI|KUBE|NETAVARK|CRIO)-/;

/** Without -n, a listing has the names from /etc/services of the machine that made it. */
const portsByName = once(() => {
  const entries = (readIfPresent("/etc/services") ?? "").matchAll(/^([^\s#]+)\s+(\d+)\/\w+([^#\n]*)/gm);
  return new Map(
    entries.flatMap(([, name, port, aliases = ""]) =>
      [name, ...aliases.split(/\s+/)].map((each) => [each, port] as const),
    ),
  );
});

/** A match on a port whose name is not known here. */
export const UNNAMED_PORT = "-m unknown-port-name";

function portOption(module: string, isNegated: string, name: string, written: string): string {
  const ports = written.replace(/[^,:]+/g, (port) => (/^\d+$/.test(port) ? port : (portsByName().get(port) ?? "?")));
  return ports.includes("?") ? UNNAMED_PORT : `-m ${module} ${option(isNegated, `--${name} ${ports}`)}`;
}

const MARK_MASKS: Record<string, (value: string) => string> = {
  or: (value) => `${value}/${value}`,
  xor: (value) => `${value}/0x0`,
  set: (value) => `${value}/0xffffffff`,
  and: (value) => `0x0/0x${(~Number(value) >>> 0).toString(16)}`,
  xset: (value) => value,
};

const phrasesFor = (protocol: string, target: string) => [
  phrase(String.raw`/\* (.*?) \*/`, commentOption),
  phrase(String.raw`([sd])pts?:(!?)(\S+)`, (side, not, ports) => portOption(protocol, not, `${side}port`, ports)),
  phrase("(?:tcp|udp|sctp)(?= [sd]pt)", () => ""),
  phrase("(tcp|udp|sctp)", (module) => `-m ${module}`),
  phrase(String.raw`multiport ([sd]?ports) +(!?) *(\S+)`, (name, not, ports) =>
    portOption("multiport", not, name, ports),
  ),
  phrase(
    "ADDRTYPE match (src|dst)-type (!?)([A-Z,]+)(?! limit)",
    (side, not, types) => `-m addrtype ${option(not, `--${side}-type ${types}`)}`,
  ),
  phrase(String.raw`mark match (! )?(0x[\w/]+)`, (not, mark) => `-m mark ${option(not, `--mark ${mark}`)}`),
  phrase("(! )?(?:ct)?state ([A-Z,]+)", (not, states) => `-m conntrack ${option(not, `--ctstate ${states}`)}`),
  phrase(String.raw`ctorigdstport (\d+)`, (port) => `-m conntrack --ctorigdstport ${port}`),
  phrase(
    String.raw`statistic mode random probability ([\d.]+)`,
    (odds) => `-m statistic --mode random --probability ${odds}`,
  ),
  phrase(String.raw`to:(\S+)`, (to) => `--to-${target === "SNAT" ? "source" : "destination"} ${to}`),
  phrase(String.raw`redir ports (\S+)`, (ports) => `--to-ports ${ports}`),
  phrase(String.raw`MARK (or|xor|set|and|xset) (0x[\w/]+)`, (how, value) => `--set-xmark ${MARK_MASKS[how]?.(value)}`),
  phrase(String.raw`random-fully|reject-with \S+|\[goto\]`, () => ""),
];
const TARGET_SETTING = / (to:\S+|redir ports \S+|MARK \w+ 0x\S+)$/;

/** Undefined if the text is no rule of such a listing. `localhost` becomes 127.0.0.1 in either family. */
export function translateListedRule(text: string, chain: string): string | undefined {
  const verbose = VERBOSE.exec(text);
  const [, target = "", notProtocol = "", written = "", inLink = "", outLink = "", ...rest] =
    verbose ?? PLAIN.exec(text) ?? [];
  const [notSource = "", source, notDestination = "", destination = "", settings = ""] = rest;
  if (!source) return undefined;
  const protocol = protocolNamed(written);
  const address = (not: string, name: "-s" | "-d", value: string) =>
    /^(anywhere|0\.0\.0\.0\/0|::\/0)$/.test(value)
      ? ""
      : addressOption(not, name, value.replace(/^(ip6-)?localhost(\.localdomain)?/, "127.0.0.1"));
  const link = (name: string, value: string) =>
    /^(\*|any|)$/.test(value) ? "" : option(value.startsWith("!") ? "!" : "", `${name} ${value.replace("!", "")}`);
  const mayHaveLink = !verbose && !WITHOUT_LINKS.test(chain) && !WITHOUT_LINKS.test(target);
  return ruleLine(chain, [
    address(notSource, "-s", source),
    address(notDestination, "-d", destination),
    link("-i", inLink),
    link("-o", outLink),
    /^(all|0)$/.test(protocol) ? "" : option(notProtocol, `-p ${protocol}`),
    mayHaveLink ? "-m link-not-listed" : "",
    target && `${settings.includes("[goto]") ? "-g" : "-j"} ${target}`,
    ...translated(settings, phrasesFor(protocol, target), TARGET_SETTING, UNREADABLE),
  ]);
}
