// Parses the rules that CRI-O writes to iptables. Each mapping has two chains with one rule each, named by a hash of
// the sandbox's ID and the mapping:
//
//   -A KUBE-HOSTPORTS -p tcp -m comment --comment "k8s_web_default_UID_0 hostport 8080" -m tcp --dport 8080
//       -j KUBE-HP-X
//   -A KUBE-HP-X -p tcp -m comment --comment "…" -m tcp -j DNAT --to-destination 10.88.7.5:80
//   -A CRIO-HOSTPORTS-MASQ -m comment --comment "…" -j CRIO-MASQ-X
//   -A CRIO-MASQ-X -s 10.88.7.5/32 -d 10.88.7.5/32 -p tcp -m comment --comment "…"
//       -m conntrack --ctorigdstport 8080 -m tcp --dport 80 -j MASQUERADE

import { canonicalAddress, type Family, UNSPECIFIED, withoutPrefix } from "../../cni/address.ts";
import { indexBy } from "../../host/collections.ts";
import { ENTRY_CHAINS, type Listing, lackingJumps, optionsIn, targetOf } from "../../netfilter/iptables/listing.ts";
import type { Backend } from "../../store/record.ts";
import type { IptablesGrammar } from "../iptables-commands.ts";
import { portKey, type Rule, type RuleGroup, type Table } from "../rules.ts";
import { DNAT_ENTRY, MASQ_ENTRY } from "./names.ts";

const HASH = "[A-Z2-7]{16}";
const COMMENT = String.raw`-m comment --comment "[\w.-]+ hostport \d+"`;
const HOST = "[0-9a-f.:]+/(?:32|128)";
const L4 = "(?:tcp|udp|sctp)";
const SHAPES = [
  String.raw`${DNAT_ENTRY} -p ${L4} ${COMMENT} -m ${L4} --dport \d+ -j KUBE-HP-${HASH}`,
  String.raw`KUBE-HP-${HASH} (?:-d ${HOST} )?-p ${L4} ${COMMENT}(?: -m ${L4})? -j DNAT --to-destination [\da-f.:[\]]+`,
  `${MASQ_ENTRY} ${COMMENT} -j CRIO-MASQ-${HASH}`,
  String.raw`CRIO-MASQ-${HASH} -s ${HOST} -d ${HOST} -p ${L4} ${COMMENT} -m conntrack --ctorigdstport \d+ -m ${L4} --dport \d+ -j MASQUERADE`,
].map((shape) => new RegExp(`^-A ${shape}$`));

const OWN_CHAIN = /^(?:KUBE-HP|CRIO-MASQ)-(\w+)$/;

export const GRAMMAR: IptablesGrammar = {
  writes: (line) => SHAPES.some((shape) => shape.test(line)),
  makes: (chain = "") => OWN_CHAIN.test(chain),
};

/**
 * Undefined if the table has none of CRI-O's rules. kubenet's rules look the same, so they are included, but with a
 * doubt.
 */
export function parseTable(backend: Backend, family: Family, listing: Listing): Table | undefined {
  if (!listing.has(DNAT_ENTRY)) return undefined;
  const ref = { writer: "CRI-O", backend, family } as const;
  const placedIn = (chain: string) =>
    (listing.get(chain) ?? []).map((text, index) => ({ chain, text, position: index + 1 }));
  const jumpsTo = indexBy([DNAT_ENTRY, MASQ_ENTRY].flatMap(placedIn), ({ text }) => [targetOf(text)]);

  function groupOf(chain: string, fingerprint: string): RuleGroup[] {
    const body = placedIn(chain);
    const lines = [...jumpsTo(chain), ...body].map(({ text }) => text);
    const { protocol, hostPort, hostIP, target, containerPort } = mappingIn(
      lines,
      listing.get(`KUBE-HP-${fingerprint}`),
    );
    if (!protocol || !hostPort || !target) return [];
    const ports = [portKey(protocol, hostPort)];
    const forward = containerPort ? { protocol, hostPort, hostIP, address: target, containerPort } : undefined;
    const rules: Rule[] = [
      ...jumpsTo(chain).map((rule): Rule => ({ ...rule, role: "jump", ports })),
      ...body.map(
        (rule): Rule =>
          rule.text.includes(" -j DNAT ")
            ? { ...rule, role: "dnat", address: target, forward, ports }
            : { ...rule, role: "helper", address: target },
      ),
    ];
    const unexpected = lines.find((line) => !GRAMMAR.writes(line)) ?? body[1]?.text;
    const doubts = [
      ...(unexpected ? [`CRI-O writes no such rule: ${unexpected}`] : []),
      ...(listing.has(MASQ_ENTRY) ? [] : [`${chain} may be kubenet's, since there is no ${MASQ_ENTRY}`]),
    ];
    // A wildcard hostIP is hashed as it was given but does not appear in the rule, so each spelling is a candidate.
    const hostIPs = hostIP ? [hostIP] : ["", ...Object.values(UNSPECIFIED)];
    const salts = hostIPs.map((each) => `${hostPort}${protocol.toUpperCase()}${each}`);
    return [{ ...ref, purpose: "hostport", chain, fingerprint, salts, target, rules, doubts }];
  }

  const groups = [...listing.keys()].flatMap((chain) => {
    const [, fingerprint] = OWN_CHAIN.exec(chain) ?? [];
    return fingerprint ? groupOf(chain, fingerprint) : [];
  });
  const known = new Set(groups.map(({ chain }) => chain));
  const isEmpty = (chain = "") => listing.get(chain)?.length === 0;
  return {
    ...ref,
    groups,
    missingSharedRules: lackingJumps(listing, ENTRY_CHAINS, DNAT_ENTRY),
    foreign: (listing.get(DNAT_ENTRY) ?? []).filter((line) => !known.has(targetOf(line)) && !isEmpty(targetOf(line))),
    unclear: new Map(),
    shared: Object.fromEntries([DNAT_ENTRY, MASQ_ENTRY].map((chain) => [chain, listing.get(chain) ?? []])),
  };
}

/**
 * Extracts the mapping from the lines of one chain and its jump. The host address comes from `dnatLines`, because only
 * the mapping's DNAT rule has it.
 */
function mappingIn(lines: string[], dnatLines: string[] = []) {
  const valueIn = (rules: string[], name: string) =>
    rules.flatMap(optionsIn).find((option) => option.name === name && !option.isNegated)?.values[0] ?? "";
  const addressIn = (rules: string[], name: string) => canonicalAddress(withoutPrefix(valueIn(rules, name)));
  const [, target = "", containerPort] = /^\[?(.+?)\]?:(\d+)$/.exec(valueIn(lines, "--to-destination")) ?? [];
  const hairpins = lines.filter((line) => line.startsWith("-A CRIO-MASQ-"));
  const dnats = dnatLines.filter((line) => valueIn([line], "-j") === "DNAT");
  return {
    protocol: /^(?:tcp|udp|sctp)$/.exec(valueIn(lines, "-p"))?.[0],
    hostPort: Number(/ hostport (\d+)"$/.exec(valueIn(lines, "--comment"))?.[1]),
    hostIP: addressIn(dnats, "-d"),
    target: canonicalAddress(target) ?? addressIn(hairpins, "-s"),
    containerPort: Number(containerPort),
  };
}
