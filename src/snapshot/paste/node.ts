// A node known only from its pasted rules. No owner can be judged live or stale, and no packet can be shown to reach
// its pod.

import { canonicalAddress, familyOf, isRoutable, UNSPECIFIED } from "../../cni/address.ts";
import { distinct } from "../../host/collections.ts";
import { nftFamilyOf } from "../../netfilter/chains.ts";
import { SILENT_KERNEL } from "../../netfilter/kernel.ts";
import type { TableName } from "../../netfilter/nf-tables.ts";
import { iptablesReader } from "../../services/iptables.ts";
import { followerOf, type Probe } from "../../trace/connection.ts";
import { UNROUTED } from "../../trace/last-hop.ts";
import { rulesetOf } from "../../trace/listed.ts";
import { UNKNOWN_LINK, UNKNOWN_UPLINK } from "../../trace/packet.ts";
import { type Path, pathOf } from "../../trace/path.ts";
import type { TraceRequest } from "../../trace/requests.ts";
import { stop } from "../../trace/step.ts";
import { surveyOf } from "../../verdict/survey.ts";
import type { Table } from "../../writers/rules.ts";
import type { NodeReader } from "../node.ts";
import type { LoadedWriter } from "./nft-tables.ts";
import type { Paste } from "./parse.ts";
import { rulesOnly } from "./tables.ts";

const NO_MOMENT = { boot: "", uptime: 0, hostNamespace: 0, time: new Date(0).toISOString() };

export function pastedNode(paste: Paste, writers: LoadedWriter[]): NodeReader {
  const ruleset = rulesetOf(paste.rules, SILENT_KERNEL);
  const rules = { tables: portWriterTablesIn(paste, writers), failures: [] };
  const natTables = paste.iptables.filter(({ name }) => name === "nat");
  const commands = paste.unseen.map((each) => `"${each}"`).join(" or ");
  const text = paste.fragment ? "the part that could not be followed may have one" : `${commands} may show one`;
  const unseenRules = stop("unknown", "other rules", text, { isWithoutDnat: true });
  const follow = (probe: Probe) =>
    followerOf(ruleset, {
      addresses: new Map([[probe.address, undefined]]),
      podSubnets: [],
      isPodAddress: () => false,
      isOn: SILENT_KERNEL.isOn,
      isRoutedByMark: SILENT_KERNEL.isRoutedByMark,
      whyDeadEnd: () => undefined,
      outwardLinks: [],
      linkTo: () => UNKNOWN_LINK,
      clientsOf: () => [],
      meets: () => false,
      hairpinFault: () => undefined,
      otherReceiverOf: () => (paste.fragment || commands ? unseenRules : undefined),
    })(probe);

  /**
   * The node's addresses are unknown. So try an address that no rule names, and each address that a DNAT rule for this
   * port names, except cluster IPs, and each at which kube-proxy serves node ports.
   */
  function addressesFor({ family, protocol, hostPort, hostIP }: TraceRequest): string[] {
    if (hostIP) return [hostIP];
    const hasNat = ruleset.baseChains.some((base) => base.isNat && base.family !== (family === "ipv4" ? "ip6" : "ip"));
    if (!hasNat) return [];
    const named = natTables
      .flatMap(({ lines }) => lines)
      .filter((line) => line.includes(` -m ${protocol} --dport ${hostPort} `))
      .filter(
        (line) =>
          /-j (?:DNAT|REDIRECT|KUBE-(?:EXT|FW|XLB)-)|(?:loadbalancer|external) IP/.test(line) &&
          !/^-A (?:CNI|NETAVARK)-/.test(line),
      )
      .flatMap((line) => /(?<!!) -d (\S+)\/(?:32|128) /.exec(line)?.[1] ?? []);
    const ofNodePorts = paste.nft
      .flatMap(({ set }) => (set?.name === "nodeport-ips" && set.elem) || [])
      .flatMap((each) => canonicalAddress(String(each)) ?? []);
    return [
      UNSPECIFIED[family],
      ...distinct([...named, ...ofNodePorts]).filter((address) => familyOf(address) === family),
    ];
  }

  return {
    survey: async () => surveyOf({ now: NO_MOMENT, graceSeconds: 0, calls: [], order: [], rules }),
    follow: async (_, requests, client) =>
      requests.flatMap((request) =>
        addressesFor(request).map((address) => {
          const { protocol, hostPort: port, family, target } = request;
          const from = client && familyOf(client) === family ? client : undefined;
          const probe = { protocol, port, address, link: isRoutable(address) ? UNKNOWN_UPLINK : "lo", from };
          const path = pathOf(probe, follow(probe), target, ({ end }) =>
            target && end === "forwarded" ? UNROUTED : undefined,
          );
          return { request, path: paste.lacksLegacyTables ? withLegacyDoubt(path) : path };
        }),
      ),
    snapshot: () => Promise.reject(new Error("a diagnosis needs more than the rules")),
    services: async () => undefined,
    proxyRules: async () =>
      natTables.flatMap(({ backend, family, lines }) => {
        const reader = iptablesReader(backend, family);
        for (const line of lines) reader.take(line);
        return reader.end() ?? [];
      }),
    flows: () => [],
    fragment: paste.fragment,
  };
}

/** A legacy table may have a rule that comes before any of the pasted ones. */
function withLegacyDoubt(path: Path): Path {
  const step = {
    place: "the legacy tables",
    text: 'iptables warns of legacy tables, which "iptables-legacy-save" shows',
  };
  return {
    ...path,
    outcome: "unknown",
    isContested: true,
    result: { ...path.result, steps: [...path.result.steps, step] },
  };
}

/** The tables of each port writer, parsed from the pasted rules. */
function portWriterTablesIn({ iptables, nft }: Paste, writers: LoadedWriter[]): Table[] {
  const inIptables = iptables
    .filter(({ name }) => name === "nat")
    .flatMap(({ backend, family, listing }) => {
      const rules = rulesOnly(listing);
      return writers.flatMap(({ parseIptables }) => parseIptables(backend, family, rules) ?? []);
    });

  const itemsIn = ({ family, name }: TableName) =>
    nft.filter(({ chain, rule, set, map }) => {
      const place = chain ?? rule ?? set ?? map;
      return place?.table === name && place.family === nftFamilyOf(family);
    });
  const inNftables = writers.flatMap(({ nftTables, parseNftables }) =>
    nftTables
      .filter((table) => itemsIn(table).length > 0)
      .flatMap((table) => parseNftables?.(table, itemsIn(table)) ?? []),
  );
  return [...inIptables, ...inNftables];
}
