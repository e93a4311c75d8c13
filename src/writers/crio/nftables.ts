// Parses and changes what CRI-O writes to nftables. A pod has no rules, only elements of maps and sets, each with a
// hash of its sandbox's ID as the comment:
//
//   map hostports   { tcp . 8080 comment "WUVDVRCFMDJXXUBB" : 10.88.7.4 . 80 }
//   map hostipports { 192.0.2.1 . tcp . 7000 comment "…" : 10.88.7.4 . 80 }
//   set hairpins    { 10.88.7.4 . 10.88.7.4 comment "…" }
//
// Adding an existing element changes nothing. So a later pod with the same address and port is served by an element
// that still has the earlier pod's hash.

import * as z from "zod/mini";
import { type Family, joinHostPort } from "../../cni/address.ts";
import { PROTOCOL_NUMBERS } from "../../cni/ports.ts";
import { nftFamilyOf } from "../../netfilter/chains.ts";
import { type NftItems, nftListingOf } from "../../netfilter/nft.ts";
import { address, lackingHooks, type NftShape } from "../nft-shapes.ts";
import { type PlacedRule, portKey, type RuleGroup, type Table, type TableRules } from "../rules.ts";
import { SETS, TABLES } from "./names.ts";

const concat = <Parts extends readonly [z.ZodMiniType, ...z.ZodMiniType[]]>(...parts: Parts) =>
  z.strictObject({ concat: z.tuple(parts) });
/** Without /etc/protocols, nft prints the number. */
const protocol = z.pipe(
  z.transform((given: unknown): unknown =>
    Object.keys(PROTOCOL_NUMBERS).find((name) => name === given || PROTOCOL_NUMBERS[name] === given),
  ),
  z.string(),
);
const server = concat(address, z.int());
const anyHost = z.tuple([concat(protocol, z.int()), server]);
const oneHost = z.tuple([concat(address, protocol, z.int()), server]);
const hairpin = z.tuple([concat(address, address)]);
const marked = z.strictObject({
  elem: z.strictObject({ val: z.unknown(), comment: z.string().check(z.regex(/^[A-Z2-7]{16}$/)) }),
});

export function parseTable(family: Family, items: NftItems): Table {
  const ref = { writer: "CRI-O", backend: "nftables", family } as const;
  const groups: RuleGroup[] = [];
  const foreign: string[] = [];
  for (const [index, { set, element }] of elementsIn(items).entries()) {
    const [key, ...value] = [element].flat();
    const { val, comment } = marked.safeParse(key).data?.elem ?? {};
    const shape = comment ? shapeOf(set, { comment, expr: [val, ...value] }) : undefined;
    if (!shape) {
      foreign.push(`${set} has ${JSON.stringify(element)}`);
      continue;
    }
    const rules = [{ ...shape, chain: set, position: index + 1 }];
    groups.push({
      ...ref,
      purpose: "hostport",
      fingerprint: comment,
      target: shape.address,
      isShared: true,
      rules,
      doubts: [],
    });
  }
  const listing = nftListingOf(items);
  const lookUps = JSON.stringify(listing.rules.get("hostports") ?? []);
  const unused = ["hostipports", "hostports"].filter((map) => !lookUps.includes(`"@${map}"`));
  return {
    ...ref,
    groups,
    missingSharedRules: [
      ...lackingHooks(listing, "hostports"),
      ...unused.map((map) => `no rule looks into the map ${map}`),
    ],
    foreign,
    unclear: new Map(),
    shared: {},
  };
}

/**
 * Builds a command for each verb and element. A removal passes both verbs, because `delete element` matches by key
 * alone. `add element` fails the whole batch if the key has another value by then, so an add before each delete ensures
 * that only the judged element is removed.
 */
export function elementCommands(verbs: ("add" | "delete")[], sets: TableRules[]): object[] {
  return sets.flatMap(({ family, rules }) =>
    rules.flatMap(({ chain, text, json }) => {
      if (!json || shapeOf(chain, json)?.text !== text) throw new Error(`CRI-O writes no such element: ${text}`);
      const [val, value] = json.expr;
      const key = { elem: { val, comment: json.comment } };
      const place = { family: nftFamilyOf(family), table: TABLES[family].name, name: chain };
      const elements = { add: value === undefined ? key : [key, value], delete: val };
      return verbs.map((verb) => ({ [verb]: { element: { ...place, elem: [elements[verb]] } } }));
    }),
  );
}

/** Undefined unless CRI-O adds such an element to that set. `json.expr` is the key, followed in a map by the value. */
function shapeOf(set: string, json: NonNullable<PlacedRule["json"]>): NftShape | undefined {
  const mark = ` comment "${json.comment}"`;
  const [source, target] = (set === "hairpins" && hairpin.safeParse(json.expr).data?.[0].concat) || [];
  if (source && source === target)
    return { role: "helper", address: source, text: `${source} . ${target}${mark}`, json };

  const [key, value] = (set === "hostports" && anyHost.safeParse(json.expr).data) || [];
  const [hostKey, hostValue] = (set === "hostipports" && oneHost.safeParse(json.expr).data) || [];
  const [hostIP, protocol, hostPort] = hostKey?.concat ?? [undefined, ...(key?.concat ?? [])];
  const [address, containerPort] = (hostValue ?? value)?.concat ?? [];
  if (!protocol || !hostPort || !address || !containerPort) return undefined;
  return {
    role: "dnat",
    address,
    forward: { protocol, hostPort, hostIP, address, containerPort },
    ports: [portKey(protocol, hostPort)],
    text: `${hostIP ? `${hostIP} . ` : ""}${protocol} . ${hostPort}${mark} : ${joinHostPort(address, containerPort)}`,
    json,
  };
}

function elementsIn(items: NftItems): { set: string; element: unknown }[] {
  const sets = items.flatMap((item) => item.map ?? item.set ?? []);
  return SETS.flatMap((set) =>
    (sets.find(({ name }) => name === set)?.elem ?? []).map((element) => ({ set, element })),
  );
}
