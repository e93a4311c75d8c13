// Parses every rule shape that portmap (since 0.6), ipMasq and the firewall plugin write, as iptables prints it. A line
// is passed back to iptables-restore only if the whole line matches one of these shapes.

import { canonicalAddress, type Family } from "../../cni/address.ts";
import { isName } from "../../cni/names.ts";
import {
  CHAIN_DIGITS,
  chainFingerprint,
  DNAT_CHAIN,
  FORWARD_CHAIN,
  MASQ_CHAIN,
  SETMARK_CHAIN,
  SNAT_CHAIN,
} from "../../cni/rule-names.ts";
import { ENTRY_CHAINS, jumpsTo, type Listing, lackingJumps, targetOf } from "../../netfilter/iptables/listing.ts";
import type { Backend } from "../../store/record.ts";
import type { IptablesGrammar } from "../iptables-commands.ts";
import { portKey, type Rule, type RuleGroup, type Table } from "../rules.ts";

/**
 * The kinds of chain that a container can have. `entry` is the chain that jumps to it, `label` begins the comment of
 * that jump, and `body` parses the rules inside.
 */
const CHAIN_KINDS = [
  { pattern: /^CNI-DN-(\w+)$/, entry: DNAT_CHAIN, purpose: "hostport", label: "dnat name", body: dnatBody },
  { pattern: /^CNI-SN-(\w+)$/, entry: SNAT_CHAIN, purpose: "hostport", label: "snat name", body: snatBody },
  { pattern: /^CNI-([0-9a-f]{24})$/, entry: "POSTROUTING", purpose: "masquerade", label: "name", body: masqBody },
] as const;

const TEXT = String.raw`"(?:[ !#-\[\]-~]|\\["'\\])*"`;
const WORD = String.raw`[\w.,:/!+=@%\[\]-]+`;
const CIDR = "[0-9a-f.:/]+";
const HOST = "([0-9a-f.:]+)/(?:32|128)";
const PORT = String.raw`-p (tcp|udp|sctp) -m (?:tcp|udp|sctp) --dport (\d{1,5})`;
const whole = (pattern: string) => new RegExp(`^${pattern}$`);

const PLAIN_WORDS = whole(`(?:(?:${TEXT}|${WORD})(?: |$))+`);
const DNAT = whole(String.raw`(?:-d ${HOST} )?${PORT} -j DNAT --to-destination \[?([0-9a-f.:]+?)\]?:(\d{1,5})`);
const VERDICTS = "ACCEPT|DROP|RETURN|REJECT|REDIRECT|LOG|DNAT|SNAT|MASQUERADE";
const MARK = whole(String.raw`(?:-s ${CIDR} )?(?:-d ${CIDR} )?${PORT} -j (?!(?:${VERDICTS})$)[\w-]+`);
const SNAT = whole(String.raw`-s (?:127\.0\.0\.1/32|::1/128) -d ${HOST} ${PORT} -j MASQUERADE`);
const MASQ = whole(`(?:! )?-d ${CIDR} -m comment --comment ${TEXT} -j (?:ACCEPT|MASQUERADE)`);
const MASQ_JUMP = whole(`-s ${HOST} -m comment --comment ${TEXT} -j ${WORD}`);

const FORWARD = whole(
  `-A ${FORWARD_CHAIN} (?:-s ${HOST}|-d ${HOST} -m conntrack --ctstate RELATED,ESTABLISHED) -j ACCEPT`,
);

const COMMENTS = new RegExp(`-m comment --comment ${TEXT} `, "g");

type RuleShape = Omit<Rule, "chain" | "text" | "position"> & { names?: { network: string; id: string } };

export const GRAMMAR: IptablesGrammar = {
  writes: (line) => shapeOf(line) !== undefined || forwardedAddress(line) !== undefined,
  makes: (chain) => kindOf(chain) !== undefined,
};

/** What a container's own chain is for, or undefined for any other chain. */
export const kindOf = (chain = "") => CHAIN_KINDS.find(({ pattern }) => pattern.test(chain));

/** The pod address in one of the two rules that the firewall plugin writes for each. */
export function forwardedAddress(line: string): string | undefined {
  const [, source, destination = ""] = FORWARD.exec(line) ?? [];
  return canonicalAddress(source ?? destination);
}

/** Undefined unless the line is one that a plugin writes in, or to reach, a container's chain. */
export function shapeOf(line: string): RuleShape | undefined {
  const [, chain, spec = ""] = /^-A (\S+) (.*)$/.exec(line) ?? [];
  const inside = kindOf(chain);
  if (inside) return inside.body(spec);
  const kind = kindOf(targetOf(line));
  return kind && kind.entry === chain && PLAIN_WORDS.test(spec) ? jumpShape(spec, kind) : undefined;
}

/** nft prints a multiport match of one port as a plain match, and before 1.0.7 it prints no comment of iptables'. */
export function asWritten(line: string): string {
  if (!line.startsWith(`-A ${DNAT_CHAIN} `) || !kindOf(targetOf(line))) return line;
  const commented = line.includes(" --comment ")
    ? line
    : line.replace(" -j ", String.raw` -m comment --comment "dnat name: \"\"" -j `);
  return commented.replace(/ -m \w+ --dport /, " -m multiport --dports ");
}

/** Groups the lines of a listing by the container chain that they are in or jump to. */
export function parseTable(backend: Backend, family: Family, listing: Listing): Table {
  const ref = { writer: "portmap", backend, family } as const;
  const groups = new Map<string, RuleGroup>();
  const unclear = new Map<string, string>();
  const groupOf = (chain = "") => {
    const kind = kindOf(chain);
    if (kind && !groups.has(chain)) {
      const digits = kind.pattern.exec(chain)?.[1];
      const fingerprint = kind.purpose === "masquerade" ? digits?.slice(0, CHAIN_DIGITS) : digits;
      const doubts = listing.has(chain) ? [] : [`${chain} could not be listed`];
      if (doubts[0] && fingerprint && kind.purpose === "hostport") unclear.set(fingerprint, doubts[0]);
      groups.set(chain, { ...ref, purpose: kind.purpose, chain, fingerprint, rules: [], doubts });
    }
    return groups.get(chain);
  };

  for (const [chain, lines] of listing) {
    const inside = groupOf(chain);
    for (const [index, text] of lines.entries()) {
      const jumpedTo = groupOf(targetOf(text));
      const group = inside ?? jumpedTo;
      if (!group) continue;
      const shape = inside && jumpedTo ? undefined : shapeOf(text);
      if (!shape) {
        const doubt = doubtOn(text);
        for (const touched of new Set([inside, jumpedTo])) touched?.doubts.push(doubt);
        const mayForward = group.purpose === "hostport" && (jumpedTo || text.includes(" -j DNAT "));
        if (mayForward && group.fingerprint) unclear.set(group.fingerprint, doubt);
        continue;
      }
      const { names, ...rule } = shape;
      group.rules.push({ chain, text, position: index + 1, ...rule });
      if (names && !group.id && chainFingerprint(names.network, names.id) === group.fingerprint) {
        Object.assign(group, names);
      }
    }
  }
  const shared = [DNAT_CHAIN, SNAT_CHAIN, SETMARK_CHAIN, MASQ_CHAIN, "POSTROUTING"].map((chain) => [
    chain,
    listing.get(chain) ?? [],
  ]);
  const foreign = listing.get(DNAT_CHAIN)?.filter((line) => !kindOf(targetOf(line))) ?? [];
  return {
    ...ref,
    groups: [...groups.values()],
    missingSharedRules: missingSharedRulesIn(listing),
    foreign,
    unclear,
    shared: Object.fromEntries(shared),
  };
}

function dnatBody(spec: string): RuleShape | undefined {
  const [, markedProtocol, markedPort] = MARK.exec(spec) ?? [];
  if (markedProtocol && markedPort) return { role: "helper", ports: [portKey(markedProtocol, markedPort)] };

  const [, host, protocol, hostPort, target = "", containerPort] = DNAT.exec(spec) ?? [];
  const address = canonicalAddress(target);
  const hostIP = host && canonicalAddress(host);
  if (!protocol || !address || (host && !hostIP)) return undefined;
  const forward = { protocol, hostPort: Number(hostPort), hostIP, address, containerPort: Number(containerPort) };
  return { role: "dnat", address, forward, ports: [portKey(protocol, forward.hostPort)] };
}

function snatBody(spec: string): RuleShape | undefined {
  const address = canonicalAddress(SNAT.exec(spec)?.[1] ?? "");
  return address ? { role: "helper", address } : undefined;
}

function masqBody(spec: string): RuleShape | undefined {
  return MASQ.test(spec) ? { role: "helper", names: namesIn(spec) } : undefined;
}

function jumpShape(spec: string, kind: (typeof CHAIN_KINDS)[number]): RuleShape | undefined {
  const comment = spec.match(COMMENTS)?.find((found) => found.includes(`--comment "${kind.label}: \\"`));
  if (!comment || !/ -j \S+$/.test(spec)) return undefined;
  const names = namesIn(comment);
  if (kind.purpose === "masquerade") {
    const address = canonicalAddress(MASQ_JUMP.exec(spec)?.[1] ?? "");
    return address ? { role: "jump", address, names } : undefined;
  }
  const rest = spec.replace(comment, "").replace(/-j \S+$/, "");
  const [protocolMatch = "", protocol] = /(?<!! )-p (tcp|udp|sctp) /.exec(rest) ?? [];
  const [portsMatch = "", list] = /-m multiport --dports ([\d,]+) /.exec(rest) ?? [];
  // portmap 0.6 matches no port in the jump.
  const ports = protocol && list ? list.split(",").map((port) => portKey(protocol, port)) : undefined;
  const conditions = (ports ? rest.replace(protocolMatch, "").replace(portsMatch, "") : rest).trim() || undefined;
  return { role: "jump", ports, conditions, names };
}

/** The network and ID in a rule's comment. Undefined if the comment was cut short at 255 bytes. */
function namesIn(spec: string): RuleShape["names"] {
  const [, network = "", id = ""] = /name: \\"([^\\]+)\\" id: \\"([^\\]+)\\"" /.exec(spec) ?? [];
  return isName(network) && isName(id) ? { network, id } : undefined;
}

/** iptables 1.8.7 and older print the rules of newer versions without their ports, and report no error. */
const doubtOn = (text: string) =>
  /^-A CNI-DN-\w+ (-[sd] \S+ )*-p \w+ -j /.test(text)
    ? `this rule shows no port, as when an iptables before 1.8.8 prints a later one's: ${text}`
    : `no plugin writes this rule: ${text}`;

function missingSharedRulesIn(listing: Listing): string[] {
  const lacksRule = (chain: string, target: string) => {
    const lines = listing.get(chain);
    if (!lines || lines.some((line) => line.includes(` -j ${target}`))) return [];
    return [`${chain} ${lines.length === 0 ? "is empty" : `has no ${target} rule`}`];
  };
  const marksInUse = [...listing.keys()].some((chain) => jumpsTo(listing, chain, SETMARK_CHAIN));
  return [
    ...lackingJumps(listing, ENTRY_CHAINS, DNAT_CHAIN),
    ...(marksInUse
      ? [
          ...lackingJumps(listing, ["POSTROUTING"], MASQ_CHAIN),
          ...lacksRule(SETMARK_CHAIN, "MARK"),
          ...lacksRule(MASQ_CHAIN, "MASQUERADE"),
        ]
      : []),
  ];
}
