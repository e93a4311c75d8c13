// Parses one rule of `nft -j list chain` into a rule that the trace can run, such as:
//   [{"match": {"op": "==", "left": {"meta": {"key": "iifname"}}, "right": "eth0"}}, {"jump": {"target": "public"}}]

import * as z from "zod/mini";
import { canonicalAddress } from "../cni/address.ts";
import { nftFamilyOf } from "../netfilter/chains.ts";
import { type Field, fieldFor, list, numberIn, pair, rangeIn, unwrapElement, valueUnder } from "./nft-expressions.ts";
import { ANYTHING, anyOf, isAmong, isTracked, not, type Packet, type Truth } from "./packet.ts";
import {
  candidatesAmong,
  changing,
  doing,
  type Effect,
  EITHER,
  matching,
  matchingSource,
  NEXT,
  NOTRACK,
  type PathRule,
  SKIP,
  type Statement,
} from "./ruleset.ts";

/** Gives the elements of a named set or map. Undefined if they are unavailable, or if packets add elements to it. */
type SetReader = (name: string) => unknown[] | undefined;

const match = z.object({ op: z.string(), left: z.unknown(), right: z.unknown() });
const lookUp = z.object({ key: z.unknown(), data: z.unknown() });
const target = z.object({ target: z.string() });
const assignment = z.object({ key: z.unknown(), value: z.unknown() });
const translation = z.nullable(
  z.object({ family: z.optional(z.string()), addr: z.optional(z.unknown()), port: z.optional(z.unknown()) }),
);
const named = z.object({ key: z.optional(z.string()), type: z.optional(z.string()) });

export function parseNftRule(text: string, expr: unknown[], sets: SetReader): PathRule {
  const statements = expr.map((json) => statementFor(json, sets));
  const firstAction = expr.findIndex((json) => !valueUnder(json, "match", match));
  const requires = expr
    .slice(0, firstAction === -1 ? undefined : firstAction)
    .flatMap((json) => valueUnder(json, "match", match) ?? [])
    .flatMap(({ op, left, right }) => (op === "==" && fieldFor(left).requires?.(right)) || []);
  return { text, statements, requires };
}

/**
 * Returns a lookup from a packet to the elements that its field may equal. The elements are the right side of a match,
 * or the pairs of a map. A named set is read only when a packet first reaches it.
 */
function elementsOf(json: unknown, field: Field, sets: SetReader, isMap = false) {
  const name = typeof json === "string" && json.startsWith("@") ? json.slice(1) : undefined;
  const index = (elements: unknown[]) =>
    candidatesAmong(
      elements.flatMap((each) => {
        const [wrapped, value] = isMap ? (pair.safeParse(each).data ?? []) : [each];
        const key = unwrapElement(wrapped);
        return key === undefined ? [] : { key, value, requires: field.requires?.(key) ?? [] };
      }),
    );
  let indexed: ReturnType<typeof index> | undefined;
  return (packet: Packet) => {
    if (!indexed) {
      const elements =
        name === undefined ? (valueUnder(json, "set", list) ?? (Array.isArray(json) ? json : [json])) : sets(name);
      indexed = elements && index(elements);
    }
    return indexed?.(packet);
  };
}

function matchFor({ op, left, right }: z.output<typeof match>, sets: SetReader): Statement {
  const field = fieldFor(left);
  const elements = elementsOf(right, field, sets);
  const equalsAny = (packet: Packet) => {
    const all = elements(packet);
    return all && anyOf(all.map(({ key }) => field.equals(packet, key)));
  };
  const range = rangeIn(right);
  if (field.isSource && range && (op === "==" || op === "!=")) {
    const test = matchingSource(range, op === "!=");
    return (packet) => (field.applies(packet) ? test(packet) : SKIP);
  }
  const [first, last] = range ?? [];
  const isBetween = (from?: bigint, to?: bigint) => (packet: Packet) =>
    from === undefined || to === undefined || !field.valueIn ? undefined : isAmong(field.valueIn(packet), [[from, to]]);
  // With `==`, a list of flags means all of them, and `ct status` has flags that the trace does not model.
  const isExact = !field.isFlags || (!Array.isArray(right) && field.applies !== isTracked);
  const tests: Record<string, (packet: Packet) => Truth> = {
    in: field.isFlags ? equalsAny : () => undefined,
    "==": isExact ? equalsAny : () => undefined,
    "!=": (packet) => (isExact ? not(equalsAny(packet)) : undefined),
    "<=": isBetween(0n, last),
    ">": (packet) => not(isBetween(0n, last)(packet)),
    ">=": isBetween(first, ANYTHING.range[1]),
    "<": (packet) => not(isBetween(first, ANYTHING.range[1])(packet)),
  };
  return matching((packet) => field.applies(packet) && tests[op]?.(packet));
}

/** A map lookup. `effectOf` turns the value found into an effect, and a miss ends the rule. */
function mapFor(
  { key, data }: z.output<typeof lookUp>,
  sets: SetReader,
  effectOf: (value: unknown) => Effect,
): Statement {
  const field = fieldFor(key);
  const elements = elementsOf(data, field, sets, true);
  return (packet) => {
    if (!field.applies(packet)) return SKIP;
    const pairs = elements(packet);
    if (!pairs) return [{ kind: "unknown" }];
    const hits = pairs
      .map(({ key, value }) => ({ truth: field.equals(packet, key), value }))
      .filter(({ truth }) => truth !== false);
    const [first = 0n, last = -1n] = field.valueIn?.(packet).range ?? [];
    const isCovered = hits.some(({ truth }) => truth) || BigInt(hits.length) === last - first + 1n;
    return [...hits.map(({ value }) => effectOf(value)), ...(isCovered && hits.length > 0 ? [] : SKIP)];
  };
}

function verdictIn(json: unknown): Effect {
  for (const kind of ["jump", "goto"] as const) {
    const chain = valueUnder(json, kind, target)?.target;
    if (chain) return { kind, chain };
  }
  const [name] = Object.keys(Object(json));
  if (name === "accept" || name === "drop" || name === "return") return { kind: name };
  if (name === "reject") return { kind: "drop" };
  return { kind: name === "continue" ? "skip" : "unknown" };
}

function natFor(kind: "dnat" | "snat", json: unknown, sets: SetReader, defaultAddress?: string): Statement {
  const { family, addr, port } = translation.safeParse(json).data ?? {};
  const effectOf = (value: unknown): Effect => {
    const [host, mapped = port] = valueUnder(value, "concat", list) ?? [value];
    const address = host === undefined ? defaultAddress : (typeof host === "string" && canonicalAddress(host)) || "any";
    return { kind, address, port: mapped === undefined ? undefined : (rangeIn(mapped) ?? [0n, 65535n]) };
  };
  const map = valueUnder(addr, "map", lookUp);
  const statement = map ? mapFor(map, sets, effectOf) : doing(effectOf(addr));
  // In an inet table, a NAT statement applies to only one family.
  return (packet) => (family && family !== nftFamilyOf(packet.family) ? SKIP : statement(packet));
}

function mangleFor({ key, value }: z.output<typeof assignment>): Statement {
  const meta = valueUnder(key, "meta", named)?.key;
  const ct = valueUnder(key, "ct", named)?.key;
  const field = fieldFor(value);
  const markIn = (packet: Packet) => {
    const number = numberIn(field, packet);
    return number === undefined ? undefined : Number(number);
  };
  const ifApplies =
    (statement: Statement): Statement =>
    (packet) =>
      field.applies(packet) ? statement(packet) : SKIP;
  if (meta === "mark") return ifApplies(changing((packet) => ({ mark: markIn(packet) })));
  if (ct === "mark") return ifApplies(changing((packet) => (isTracked(packet) ? { ctMark: markIn(packet) } : {})));
  const isHarmless = meta === "nftrace" || meta === "priority" || valueUnder(key, "tcp option", named);
  return isHarmless ? () => NEXT : doing({ kind: "unknown" });
}

function statementFor(json: unknown, sets: SetReader): Statement {
  const [name = "", body] = Object.entries(Object(json))[0] ?? [];
  const test = valueUnder(json, "match", match);
  const vmap = valueUnder(json, "vmap", lookUp);
  const mangle = valueUnder(json, "mangle", assignment);
  if (test) return matchFor(test, sets);
  if (vmap) return mapFor(vmap, sets, verdictIn);
  if (mangle) return mangleFor(mangle);
  if (name === "dnat" || name === "snat") return natFor(name, body, sets);
  if (name === "redirect" || name === "masquerade")
    return natFor(name === "redirect" ? "dnat" : "snat", body, sets, "local");
  if (name === "notrack") return NOTRACK;
  if (/^(counter|log|flow|ct helper)$/.test(name)) return () => NEXT;
  if (/^(limit|quota|set|meter|ct count)$/.test(name) || valueUnder(json, "xt", named)?.type === "match")
    return () => EITHER;
  return doing(verdictIn(json));
}
