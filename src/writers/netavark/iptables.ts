// Parses the rules that netavark writes to iptables:
//
//   -A NETAVARK-HOSTPORT-DNAT -p tcp -m tcp --dport 8080 -m comment --comment "dnat name: podman id: ID"
//       -j NETAVARK-DN-HASH
//   -A NETAVARK-DN-HASH -p tcp -m tcp --dport 8080 -j DNAT --to-destination 10.88.0.5:80
//   -A NETAVARK-DN-HASH -d 192.0.2.1/32 -p udp -m udp --dport 7000:7002
//       -j DNAT --to-destination 10.89.7.2:9000-9002/7000

import { canonicalAddress, type Family } from "../../cni/address.ts";
import { ENTRY_CHAINS, type Listing, lackingJumps, targetOf } from "../../netfilter/iptables/listing.ts";
import type { Backend } from "../../store/record.ts";
import type { IptablesGrammar } from "../iptables-commands.ts";
import type { PlacedRule, Table } from "../rules.ts";
import { DNAT_ENTRY, SETMARK } from "./names.ts";
import { type Dnat, type Jump, tableOf } from "./table.ts";

const CHAIN = "NETAVARK-DN-[0-9A-F]{13}";
const NAME = String.raw`[a-zA-Z0-9][\w.-]*`;
const PORTS = String.raw`(?:-d (?<host>[\da-f.:]+)/(?:32|128) )?-p (?<protocol>tcp|udp|sctp) -m \k<protocol> --dport (?<first>\d{1,5})(?::(?<last>\d{1,5}))?`;
const JUMP = new RegExp(
  `^-A ${DNAT_ENTRY} ${PORTS} -m comment --comment "dnat name: (?<network>${NAME}) id: (?<id>${NAME})" -j (?<to>${CHAIN})$`,
);
const DNAT = new RegExp(
  String.raw`^-A ${CHAIN} ${PORTS} -j DNAT --to-destination \[?(?<target>[\da-f.:]+?)\]?:(?<port>\d{1,5})(?:-(?<lastPort>\d{1,5})/\k<first>)?$`,
);
const OWN_CHAIN = new RegExp(`^${CHAIN}$`);

/** The rule that redirects a network's DNS to aardvark-dns on another port. It belongs to no container. */
const DNS = new RegExp(String.raw`^-A ${DNAT_ENTRY} -d \S+ -p (?:tcp|udp) -m \w+ --dport 53 -j DNAT `);

export const GRAMMAR: IptablesGrammar = {
  writes: (line) => JUMP.test(line) || DNAT.test(line),
  makes: (chain = "") => OWN_CHAIN.test(chain),
};

export function jumpIn(rule: PlacedRule): Jump | undefined {
  const { host, protocol, first, last = first, network, id, to } = JUMP.exec(rule.text)?.groups ?? {};
  if (!protocol || !to) return undefined;
  const hostIP = host && canonicalAddress(host);
  return { ...rule, to, protocol, first: Number(first), last: Number(last), hostIP, network, id };
}

/** Undefined if the table has none of netavark's rules. */
export function parseTable(backend: Backend, family: Family, listing: Listing): Table | undefined {
  if (!listing.has(DNAT_ENTRY)) return undefined;
  const ownChains = [...listing].filter(([chain]) => chain === DNAT_ENTRY || OWN_CHAIN.test(chain));
  const rules = ownChains.flatMap(([chain, lines]) =>
    lines.map((text, index) => ({ chain, text, position: index + 1 })),
  );
  const isKnown = (rule: PlacedRule) =>
    jumpIn(rule) ?? dnatIn(rule) ?? (targetOf(rule.text) === SETMARK || DNS.test(rule.text));
  return tableOf(
    { writer: "netavark", backend, family },
    {
      jumps: rules.flatMap((rule) => jumpIn(rule) ?? []),
      dnats: rules.flatMap((rule) => dnatIn(rule) ?? []),
      missingSharedRules: lackingJumps(listing, ENTRY_CHAINS, DNAT_ENTRY),
      foreign: rules.filter((rule) => !isKnown(rule)).map(({ text }) => text),
      shared: Object.fromEntries(ownChains),
    },
  );
}

function dnatIn(rule: PlacedRule): Dnat | undefined {
  const {
    host,
    protocol,
    first,
    last = first,
    target = "",
    port,
    lastPort = port,
  } = DNAT.exec(rule.text)?.groups ?? {};
  const address = canonicalAddress(target);
  const extraPorts = Number(last) - Number(first);
  if (!protocol || !address || extraPorts !== Number(lastPort) - Number(port)) return undefined;
  const hostIP = host && canonicalAddress(host);
  const at = (offset: number) => ({
    protocol,
    hostPort: Number(first) + offset,
    hostIP,
    address,
    containerPort: Number(port) + offset,
  });
  return { ...rule, forwards: [at(0), ...Array.from({ length: extraPorts }, (_, index) => at(index + 1))] };
}
