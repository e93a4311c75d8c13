// portmap's nftables driver. It parses every rule shape that portmap (since 1.6) and ipMasq write, as `nft -j` prints
// it.

import * as z from "zod/mini";
import { FAMILIES, type Family, familyOf } from "../../cni/address.ts";
import { isName } from "../../cni/names.ts";
import { HOST_IP_CHAIN, instanceFingerprint } from "../../cni/rule-names.ts";
import type { Programs } from "../../host/programs.ts";
import type { TableName } from "../../netfilter/nf-tables.ts";
import {
  listNftTableIfThere,
  type NftItems,
  type NftListing,
  type NftRule,
  nftListingOf,
} from "../../netfilter/nft.ts";
import type { Driver } from "../driver.ts";
import { nftWrites } from "../nft-commands.ts";
import { address, destination, dnatShape, IP, ipKeyword, lackingHooks, match, type NftShape } from "../nft-shapes.ts";
import type { RuleGroup, Table } from "../rules.ts";
import { HOSTPORTS, MASQUERADE } from "./names.ts";

const DNAT_CHAINS = [HOST_IP_CHAIN, "hostports"];
const MASQUERADE_CHAIN = "masq_checks";
const COMMENT_BYTES = 128;

const subnet = z.strictObject({ prefix: z.strictObject({ addr: address, len: z.int() }) });
const source = match("==", IP, "saddr", address);
/** What `masqAll` matches after portmap 1.9.1. */
const anySource = match(
  "==",
  IP,
  "saddr",
  z.strictObject({ prefix: z.strictObject({ addr: address, len: z.literal(0) }) }),
);
const masquerade = z.strictObject({ masquerade: z.null() });

const hairpin = z.tuple([z.union([source, anySource]), destination, masquerade]);
const outbound = z.tuple([source, match("!=", IP, "daddr", z.union([subnet, address])), masquerade]);

interface RecognisedRule extends NftRule {
  text: string;
  shape?: NftShape;
}

type RecognisedTable = NftListing<RecognisedRule>;

type CommentedOwner = Pick<RuleGroup, "purpose" | "id" | "idPrefix" | "network" | "fingerprint">;

/** Undefined unless a plugin writes such a rule to that chain. `text` is the rule in nft's own syntax. */
export function shapeOf(chain: string, expr: unknown[], comment: string): NftShape | undefined {
  const shape = DNAT_CHAINS.includes(chain) ? dnatShape(expr) : masqueradeShape(chain, expr);
  return shape && { ...shape, text: `${shape.text} comment ${JSON.stringify(comment)}`, json: { comment, expr } };
}

export function listingOf(items: NftItems): RecognisedTable {
  const { chains, rules } = nftListingOf(items);
  return { chains, rules: new Map([...rules].map(([chain, inChain]) => [chain, inChain.map(recognised)])) };
}

/** One family's view of portmap's table and of ipMasq's, which holds both families. */
export function parseTable(family: Family, hostports?: RecognisedTable, masquerade?: RecognisedTable): Table {
  const ref = { writer: "portmap", backend: "nftables", family } as const;
  const chains = [...(hostports?.rules ?? []), ...(masquerade?.rules ?? [])];
  // A comment names the container but not its network. So each address gets its own group, because each may belong to a
  // different attachment.
  const groups = new Map<string, RuleGroup>();
  for (const [chain, rules] of chains) {
    for (const [index, { shape, comment = "" }] of rules.entries()) {
      const owner = shape && familyOf(shape.address) === family && ownerIn(chain, comment);
      if (!shape || !owner) continue;
      const key = `${comment} ${shape.address}`;
      const group = groups.get(key) ?? { ...ref, ...owner, rules: [], doubts: [] };
      groups.set(key, group);
      group.rules.push({ ...shape, chain, position: index + 1 });
    }
  }

  const unrecognised = chains.flatMap(([, rules]) => rules.filter(({ shape }) => !shape));
  for (const { comment, text } of unrecognised) {
    const touched = [...groups.values()].filter(({ rules }) => rules[0]?.json?.comment === comment);
    for (const group of touched) group.doubts.push(`no plugin writes this rule: ${text}`);
  }
  const foreign = unrecognised.filter(({ chain }) => DNAT_CHAINS.includes(chain));
  return {
    ...ref,
    groups: [...groups.values()],
    missingSharedRules: hostports ? lackingHooks(hostports, "hostports") : [],
    foreign: foreign.map(({ text }) => text),
    unclear: new Map(foreign.map(({ comment = "", text }) => [comment, `no plugin writes this rule: ${text}`])),
    shared: Object.fromEntries(chains.map(([chain, rules]) => [chain, rules.map(({ text }) => text)])),
  };
}

export function nftablesDriver(programs: Programs, program: string): Driver {
  async function listIfThere(table: TableName) {
    const items = await listNftTableIfThere(programs, table);
    return items && listingOf(items);
  }
  return {
    writer: "portmap",
    backend: "nftables",
    families: FAMILIES,
    program,
    async read({ depth }) {
      const [ipv4, ipv6, masquerade] = await Promise.all([
        listIfThere(HOSTPORTS.ipv4),
        listIfThere(HOSTPORTS.ipv6),
        depth === "withMasquerade" || depth === "table" ? listIfThere(MASQUERADE) : undefined,
      ]);
      return [parseTable("ipv4", ipv4, masquerade), parseTable("ipv6", ipv6, masquerade)];
    },
    ...nftWrites(programs, {
      tableOf: ({ family }, { chain }) => (chain === MASQUERADE_CHAIN ? MASQUERADE : HOSTPORTS[family]),
      textOf: (chain, { expr, comment }) => (comment === undefined ? undefined : shapeOf(chain, expr, comment)?.text),
    }),
  };
}

/** ipMasq's table is left out, because it holds no port. */
export const parseNftables = ({ family }: TableName, items: NftItems): Table[] =>
  family === "inet" ? [] : [parseTable(family, listingOf(items))];

function masqueradeShape(chain: string, expr: unknown[]): NftShape | undefined {
  const isOutbound = chain === MASQUERADE_CHAIN;
  if (!isOutbound && chain !== "masquerading") return undefined;
  const [from, to] = (isOutbound ? outbound : hairpin).safeParse(expr).data ?? [];
  if (!from || !to) return undefined;
  const written = (right: z.output<typeof subnet> | string) =>
    typeof right === "string" ? right : `${right.prefix.addr}/${right.prefix.len}`;
  const saddr = written(from.match.right);
  const daddr = written(to.match.right);
  const ip = ipKeyword(saddr);
  const text = `${ip} saddr ${saddr} ${ip} daddr ${isOutbound ? "!= " : ""}${daddr} masquerade`;
  return { role: "helper", address: isOutbound ? saddr : daddr, text };
}

function recognised(rule: NftRule): RecognisedRule {
  const shape = rule.comment === undefined ? undefined : shapeOf(rule.chain, rule.expr, rule.comment);
  return { ...rule, shape, text: shape?.text ?? JSON.stringify(rule.expr) };
}

function ownerIn(chain: string, comment: string): CommentedOwner | undefined {
  if (chain !== MASQUERADE_CHAIN) return isName(comment) ? { purpose: "hostport", id: comment } : undefined;
  const [, fingerprint] = /^([0-9a-f]{16}-[0-9a-f]{16}), /.exec(comment) ?? [];
  if (!fingerprint) return undefined;
  // The comment may be cut short, so its ID counts as complete only if it produces the hash.
  const [, network = "", ifname = "", id = ""] = /, net: (\S+), if: (\S+), id: (\S+)$/.exec(comment) ?? [];
  if (!isName(network) || !isName(id)) return { purpose: "masquerade", fingerprint };
  if (instanceFingerprint(network, id, ifname) === fingerprint)
    return { purpose: "masquerade", fingerprint, network, id };
  return { purpose: "masquerade", fingerprint, ...(comment.length === COMMENT_BYTES && { network, idPrefix: id }) };
}
