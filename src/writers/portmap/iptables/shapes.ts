// Every rule shape that portmap (since 0.6) and ipMasq write, as iptables prints it.
// A line goes back into iptables-restore only if it matches one of these from end to end.

import { canonicalAddress } from "../../../cni/address.ts";
import { DNAT_CHAIN, FORWARD_CHAIN, SNAT_CHAIN } from "../../../cni/rule-names.ts";
import { isName } from "../../../cni/schema.ts";
import { targetOf } from "../../../netfilter/iptables/listing.ts";
import type { Grammar } from "../../iptables-commands.ts";
import { portKey, type Rule } from "../../rules.ts";

const KINDS = [
  { pattern: /^CNI-DN-(\w+)$/, entry: DNAT_CHAIN, purpose: "hostport", label: "dnat name", body: dnatBody },
  { pattern: /^CNI-SN-(\w+)$/, entry: SNAT_CHAIN, purpose: "hostport", label: "snat name", body: snatBody },
  { pattern: /^CNI-([0-9a-f]{24})$/, entry: "POSTROUTING", purpose: "masquerade", label: "name", body: masqBody },
] as const;

/** What a container's own chain is for, or undefined for any other chain. */
export const kindOf = (chain = "") => KINDS.find(({ pattern }) => pattern.test(chain));

export type Shape = Omit<Rule, "chain" | "text" | "position"> & { names?: { network: string; id: string } };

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

/** The pod address in one of the two rules that the firewall plugin writes for each. */
export function forwardedAddress(line: string): string | undefined {
  const [, source, destination = ""] = FORWARD.exec(line) ?? [];
  return canonicalAddress(source ?? destination);
}

/** Undefined unless the line is one that a plugin writes in, or to reach, a container's chain. */
export function shapeOf(line: string): Shape | undefined {
  const [, chain, spec = ""] = /^-A (\S+) (.*)$/.exec(line) ?? [];
  const inside = kindOf(chain);
  if (inside) return inside.body(spec);
  const kind = kindOf(targetOf(line));
  return kind && kind.entry === chain && PLAIN_WORDS.test(spec) ? jump(spec, kind) : undefined;
}

function dnatBody(spec: string): Shape | undefined {
  const [, markedProtocol, markedPort] = MARK.exec(spec) ?? [];
  if (markedProtocol && markedPort) return { role: "helper", ports: [portKey(markedProtocol, markedPort)] };

  const [, host, protocol, hostPort, target = "", containerPort] = DNAT.exec(spec) ?? [];
  const address = canonicalAddress(target);
  const hostIP = host && canonicalAddress(host);
  if (!protocol || !address || (host && !hostIP)) return undefined;
  const forward = { protocol, hostPort: Number(hostPort), hostIP, address, containerPort: Number(containerPort) };
  return { role: "dnat", address, forward, ports: [portKey(protocol, forward.hostPort)] };
}

function snatBody(spec: string): Shape | undefined {
  const address = canonicalAddress(SNAT.exec(spec)?.[1] ?? "");
  return address ? { role: "helper", address } : undefined;
}

function masqBody(spec: string): Shape | undefined {
  return MASQ.test(spec) ? { role: "helper", names: namesIn(spec) } : undefined;
}

function jump(spec: string, kind: (typeof KINDS)[number]): Shape | undefined {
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

const COMMENTS = new RegExp(`-m comment --comment ${TEXT} `, "g");

/** Undefined when the comment was cut short at 255 bytes. */
function namesIn(spec: string): Shape["names"] {
  const [, network = "", id = ""] = /name: \\"([^\\]+)\\" id: \\"([^\\]+)\\"" /.exec(spec) ?? [];
  return isName(network) && isName(id) ? { network, id } : undefined;
}

export const GRAMMAR: Grammar = {
  writes: (line) => shapeOf(line) !== undefined || forwardedAddress(line) !== undefined,
  makes: (chain) => kindOf(chain) !== undefined,
};
