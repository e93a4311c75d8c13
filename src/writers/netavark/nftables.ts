// Parses the rules that netavark writes to nftables. One table has both families, and a range has one DNAT per port:
//
//   chain NETAVARK-HOSTPORT-DNAT { tcp dport 8080 jump nv_2f259bab_10_88_0_0_nm16_dnat }
//   chain nv_2f259bab_10_88_0_0_nm16_dnat { tcp dport 8080 dnat ip to 10.88.0.5:80 }

import * as z from "zod/mini";
import { FAMILIES, type Family } from "../../cni/address.ts";
import { type NftItems, nftListingOf } from "../../netfilter/nft.ts";
import type { NftGrammar } from "../nft-commands.ts";
import { destination, dnatShape, ipKeyword, lackingHooks, match } from "../nft-shapes.ts";
import type { PlacedRule, Table } from "../rules.ts";
import { DNAT_ENTRY, SETMARK, TABLE } from "./names.ts";
import { type Dnat, type Jump, tableOf } from "./table.ts";

const OWN_CHAIN = /^nv_[0-9a-f]{8}_[\da-f_-]+_nm\d+_dnat$/;

const range = z.strictObject({ range: z.tuple([z.int(), z.int()]) });
const ports = match("==", ["tcp", "udp", "sctp"], "dport", z.union([z.int(), range]));
const jump = z.strictObject({ jump: z.strictObject({ target: z.string().check(z.regex(OWN_CHAIN)) }) });
const anyHostJump = z.tuple([ports, jump]);
const oneHostJump = z.tuple([destination, ports, jump]);

/** From netavark 2.1, this statement comes just before the DNAT. */
const CT_MARK = JSON.stringify({
  mangle: { key: { ct: { key: "mark" } }, value: { "|": [{ meta: { key: "mark" } }, 0x1000] } },
});

type Unplaced<Rule> = Omit<Rule, "chain" | "position">;

export const GRAMMAR: NftGrammar = { tableOf: () => TABLE, textOf: (chain, json) => shapeOf(chain, json)?.text };

export function jumpIn(rule: PlacedRule): Jump | undefined {
  const jump = jumpOf(rule.json?.expr ?? []);
  return jump && { ...rule, ...jump };
}

export function parseTables(items: NftItems): Table[] {
  const listing = nftListingOf(items);
  const ownChains = [...listing.rules].filter(([chain]) => isOwn(chain));
  const all = ownChains.flatMap(([chain, rules]) =>
    rules.map((rule, index) => ({
      ...(shapeOf(chain, rule) ?? { text: JSON.stringify(rule.expr) }),
      chain,
      position: index + 1,
    })),
  );
  const jumps = all.filter((rule): rule is Jump => "to" in rule);
  const dnats = all.filter((rule): rule is Dnat => "forwards" in rule);
  const unrecognised = all.filter((rule) => !("json" in rule) && !belongsToNetwork(rule));
  // Another version of netavark may name its chains differently.
  const dnatsInOtherChains = [...listing.rules]
    .flatMap(([chain, rules]) => (isOwn(chain) ? [] : rules))
    .map(({ expr }) => JSON.stringify(expr))
    .filter((text) => text.includes('{"dnat":'));
  const shared = [...Map.groupBy(all, ({ chain }) => chain)].map(([chain, rules]) => [
    chain,
    rules.map(({ text }) => text),
  ]);
  return FAMILIES.map((family) =>
    tableOf(
      { writer: "netavark", backend: "nftables", family },
      {
        jumps: jumps.filter(({ to }) => familyOfChain(to) === family),
        dnats: dnats.filter(({ chain }) => familyOfChain(chain) === family),
        missingSharedRules: lackingHooks(listing, DNAT_ENTRY),
        foreign: unrecognised
          .filter(({ chain }) => chain === DNAT_ENTRY || familyOfChain(chain) === family)
          .map(({ text }) => text)
          .concat(dnatsInOtherChains),
        shared: Object.fromEntries(shared),
      },
    ),
  );
}

const isOwn = (chain: string) => chain === DNAT_ENTRY || OWN_CHAIN.test(chain);

/** An IPv6 subnet has hyphens in a chain's name, and an IPv4 one has underscores. */
const familyOfChain = (chain: string): Family => (chain.includes("-") ? "ipv6" : "ipv4");

function jumpOf(expr: unknown[]): Unplaced<Jump> | undefined {
  const [host, matched, target] = oneHostJump.safeParse(expr).data ?? [
    undefined,
    ...(anyHostJump.safeParse(expr).data ?? []),
  ];
  if (!matched || !target) return undefined;
  const { left, right } = matched.match;
  const [first, last] = typeof right === "number" ? [right, right] : right.range;
  const { protocol } = left.payload;
  const hostIP = host?.match.right;
  const to = target.jump.target;
  const hostMatch = hostIP ? `${ipKeyword(hostIP)} daddr ${hostIP} ` : "";
  const portRange = last > first ? `${first}-${last}` : first;
  const text = `${hostMatch}${protocol} dport ${portRange} jump ${to}`;
  return { text, json: { expr }, to, protocol, first, last, hostIP };
}

function dnatOf(expr: unknown[]): Unplaced<Dnat> | undefined {
  const isMarked = JSON.stringify(expr.at(-2)) === CT_MARK;
  const { forward, text } = dnatShape(isMarked ? expr.toSpliced(-2, 1) : expr) ?? {};
  return forward && text ? { text, json: { expr }, forwards: [forward] } : undefined;
}

function shapeOf(chain: string, { expr, comment }: NonNullable<PlacedRule["json"]>) {
  if (comment !== undefined) return undefined;
  if (chain === DNAT_ENTRY) return jumpOf(expr);
  return OWN_CHAIN.test(chain) ? dnatOf(expr) : undefined;
}

/** Whether the rule marks hairpin connections or redirects DNS to aardvark-dns. Neither belongs to a container. */
const belongsToNetwork = ({ chain, text }: PlacedRule) =>
  text.includes(`"target":"${SETMARK}"`) || (chain === DNAT_ENTRY && text.includes('"right":53}},{"dnat"'));
