// Translates the text of `nft list`. A native table becomes the items of `nft -j`, and a rule that iptables-nft wrote
// becomes a line of `iptables -S`. Only the statements of port rules and of plain firewalls are known.

import type { NftItems } from "../../netfilter/nft.ts";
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

/** A table, a chain or a set, with the lines between its braces. */
export interface Block {
  /** The words before the brace, such as `table ip nat`. */
  words: string[];
  /** The line before it. For a table that may be the command. */
  before: string;
  lines: string[];
  blocks: Block[];
  isClosed: boolean;
}

const PRIORITIES: Record<string, number> = {
  raw: -300,
  mangle: -150,
  dstnat: -100,
  filter: 0,
  security: 50,
  srcnat: 100,
};

const FIELD =
  "(?:ip6? [sd]addr|ip protocol|(?:tcp|udp|sctp|th) [sd]port|meta (?:l4proto|nfproto|mark)|[io]if(?:name)?|ct (?:state|status|mark)|fib [sd]addr type)";
const FIELDS = `${FIELD}(?: \\. ${FIELD})*`;
const VALUE = String.raw`\{[^}]*\}|"[^"]*"|[\w.:/,@-]+(?: \. [\w.:/-]+)*`;
const COMMENT = 'comment "(.*)"';
const COUNTER = String.raw`counter(?: packets \d+ bytes \d+)?`;
const VERDICT = / ((?:accept|drop|return|reject.*?|(?:jump|goto) \S+|masquerade.*?|dnat .*?)(?: comment ".*")?)$/;

/** Takes the tables out of a text's lines. Returns them, and the other lines. */
export function splitOffTables(lines: string[]): { tables: Block[]; others: string[] } {
  const root: Block = { before: "", words: [], lines: [], blocks: [], isClosed: true };
  const open: Block[] = [];
  for (const line of lines.map((each) =>
    /^(-A|#)/.test(each) ? each : each.replace(/ # handle \d+$|(?<=\{) # .*$/, ""),
  )) {
    const isTable = /^table \w+ \S+ \{$/.test(line);
    if (isTable) open.length = 0;
    const block = open.at(-1) ?? root;
    const last = block.lines.at(-1) ?? "";
    if (isTable || (block !== root && /^\w+ (\w+ )?\S+ \{$/.test(line) && !last.endsWith(","))) {
      const inner = { before: last, words: line.split(" ").slice(0, -1), lines: [], blocks: [], isClosed: false };
      block.blocks.push(inner);
      open.push(inner);
    } else if (block !== root && line === "}") Object.assign(open.pop() ?? {}, { isClosed: true });
    // A long list of elements goes on in the next line.
    else if (block !== root && last.endsWith(",")) block.lines.splice(-1, 1, `${last} ${line}`);
    else if (block === root || !/^(# Warning|$|XT \w+ \S+ not found)/.test(line)) block.lines.push(line);
  }
  return { tables: root.blocks, others: root.lines };
}

export function nftItemsOf({ words: [, family = "", table = ""], lines, blocks }: Block): NftItems {
  let handle = 0;
  const items = blocks.flatMap(({ words: [kind, name = ""], lines: body }): NftItems => {
    const setting = (key: string) => body.find((line) => line.startsWith(`${key} `))?.slice(key.length + 1);
    if (kind === "set" || kind === "map")
      return [
        { [kind]: { family, table, name, flags: setting("flags"), elem: elementsIn(setting("elements =") ?? "") } },
      ];
    if (kind !== "chain") return [];
    const [, type, hook, base = "", offset = "0", policy] =
      /^(\w+) hook (\w+).* priority (-?\w+)( [+-] \d+)?; policy (\w+);/.exec(setting("type") ?? "") ?? [];
    const prio = (PRIORITIES[base] ?? Number(base)) + Number(offset.replaceAll(" ", ""));
    const rules = rulesIn(body).map((text) => {
      const [, statements = text, comment] = new RegExp(`^(.*) ${COMMENT}$`).exec(text) ?? [];
      return { rule: { family, table, chain: name, handle: ++handle, comment, text, expr: expressionsOf(statements) } };
    });
    return [{ chain: { family, table, name, type, hook, prio, policy } }, ...rules];
  });
  return [{ table: { family, name: table, flags: lines.find((line) => line.startsWith("flags ")) } }, ...items];
}

export const rulesIn = (body: string[]): string[] => body.filter((line) => !/^(type .*|comment "[^"]*")$/.test(line));

function fieldOf(text: string): object {
  if (text.includes(" . ")) return { concat: text.split(" . ").map(fieldOf) };
  const [first, second] = text.split(" ");
  if (first === "fib") return { fib: { result: "type", flags: [second] } };
  if (first === "ct") return { ct: { key: second } };
  return first === "meta" || !second
    ? { meta: { key: second ?? first } }
    : { payload: { protocol: first, field: second } };
}

function parsedValue(text: string): unknown {
  const [, value = "", comment] = new RegExp(`^(.*) ${COMMENT}$`).exec(text) ?? [];
  if (comment !== undefined) return { elem: { val: parsedValue(value), comment } };
  if (text.startsWith("{")) return { set: elementsIn(text) };
  if (text.startsWith('"')) return text.slice(1, -1);
  if (text.includes(" . ")) return { concat: text.split(" . ").map(parsedValue) };
  if (text.includes(",")) return text.split(",");
  const [, addr, length] = /^(.+)\/(\d+)$/.exec(text) ?? [];
  if (addr) return { prefix: { addr, len: Number(length) } };
  if (/^[\da-f.:]+-[\da-f.:]+$/.test(text)) return { range: text.split("-").map(parsedValue) };
  return /^(\d+|0x[\da-f]+)$/.test(text) ? Number(text) : text;
}

function verdictOf(text: string): object | undefined {
  const [, verb = "", target] = /^(accept|drop|return|reject|continue|jump|goto)\b ?(\S*)/.exec(text) ?? [];
  return verb ? { [verb]: verb === "jump" || verb === "goto" ? { target } : null } : undefined;
}

/** The members of `{ a, b }`, or the pairs of `{ a : b }`. */
const elementsIn = (text: string): unknown[] =>
  (text.slice(1, -1).match(/(?:"[^"]*"|[^,"])+/g) ?? []).map((element) => {
    const [key = "", value] = element.trim().split(/ : (?=[^"]*$)/);
    return value === undefined ? parsedValue(key) : [parsedValue(key), verdictOf(value) ?? parsedValue(value)];
  });

function natOf(family: string, target: string): object {
  const [, bracketed, plain, port] = /^(?:\[(.*)\]|([\d.]*))(?::(\S+))?$/.exec(target) ?? [];
  const addr = bracketed ?? plain ?? target;
  return { ...(family && { family }), ...(addr && { addr }), ...(port && { port: parsedValue(port) }) };
}

const EXPRESSIONS = [
  phrase<object>(COUNTER, () => ({ counter: null })),
  phrase(`(${FIELDS}) vmap (${VALUE})`, (key, data) => ({ vmap: { key: fieldOf(key), data: parsedValue(data) } })),
  phrase(
    String.raw`(meta mark|ct mark) set (?:(meta mark|ct mark) ([|^&]) )?(0x\w+)`,
    (key, operand, operator, value) => ({
      mangle: { key: fieldOf(key), value: operand ? { [operator]: [fieldOf(operand), Number(value)] } : Number(value) },
    }),
  ),
  phrase(
    String.raw`(${FIELDS})(?: & (0x\w+))? (?:(==|!=|<=|>=|<|>) )?(?!set |map |vmap )(${VALUE})(?! [&|.] )`,
    (key, mask, op, value) => ({
      match: {
        op: op || (/^ct stat/.test(key) && !value.startsWith("{") ? "in" : "=="),
        left: mask ? { "&": [fieldOf(key), Number(mask)] } : fieldOf(key),
        right: parsedValue(value),
      },
    }),
  ),
  phrase(`dnat (ip6?)(?: addr \\. port)? to (${FIELDS}) map (${VALUE})`, (family, key, data) => ({
    dnat: { family, addr: { map: { key: fieldOf(key), data: parsedValue(data) } } },
  })),
  phrase(String.raw`([sd]nat|redirect)(?: (ip6?))? to ([\da-f.:\[\]-]+)`, (kind, family, target) => ({
    [kind]: natOf(family, target),
  })),
  phrase(String.raw`masquerade(?: \S*random\S*)?`, () => ({ masquerade: null })),
  phrase(
    String.raw`(accept|drop|return|continue|reject(?: with .*)?|(?:jump|goto) \S+)`,
    (verdict) => verdictOf(verdict) ?? {},
  ),
];

/** Unknown words before a known verdict are taken for a match. Otherwise they may be a verdict themselves. */
function expressionsOf(text: string): object[] {
  const unknown = { xt: { type: "match" } };
  const expressions = translated(text, EXPRESSIONS, VERDICT, unknown);
  return expressions.at(-1) === unknown ? expressions.with(-1, { xt: { type: "target" } }) : expressions;
}

const OPTIONS = [
  phrase<string[]>(COUNTER, () => []),
  phrase(COMMENT, (text) => [commentOption(text)]),
  phrase("(?:meta l4proto|ip protocol) (!= )?(tcp|udp|sctp|6|17|132)", (not, protocol) => [
    option(not, `-p ${protocolNamed(protocol)}`),
  ]),
  phrase(String.raw`ip6? ([sd])addr (!= )?([\da-f.:/]+)`, (side, not, address) => [
    addressOption(not, side === "s" ? "-s" : "-d", address),
  ]),
  phrase(`([io])ifname (!= )?"([^" ]+)"`, (side, not, name) => [option(not, `-${side} ${name.replace("*", "+")}`)]),
  phrase(String.raw`(tcp|udp|sctp) ([sd])port (!= )?(\{[\d, -]+\}|[\d-]+)`, (protocol, side, not, ports) => {
    const list = ports.replace(/[{} ]/g, "").replaceAll("-", ":");
    return [
      `-p ${protocol}`,
      ports.startsWith("{")
        ? `-m multiport ${option(not, `--${side}ports ${list}`)}`
        : `-m ${protocol} ${option(not, `--${side}port ${list}`)}`,
    ];
  }),
  phrase("fib ([sd])addr type (!= )?(?:local|2)", (side, not) => [
    `-m addrtype ${option(not, `--${side === "s" ? "src" : "dst"}-type LOCAL`)}`,
  ]),
  phrase(String.raw`(?:meta )?mark (?:&|and) (0x\w+) ([=!])= (0x\w+)`, (mask, op, mark) => [
    `-m mark ${option(op === "!" ? op : "", `--mark ${hex(mark)}/${hex(mask)}`)}`,
  ]),
  phrase(String.raw`meta mark set (?:meta )?mark (or|xor|\||\^) (0x\w+)`, (how, mark) => [
    "-j MARK",
    `--set-xmark ${hex(mark)}/${/xor|\^/.test(how) ? "0x0" : hex(mark)}`,
  ]),
  phrase(String.raw`meta random & \d+ < (\d+)`, (share) => [
    `-m statistic --mode random --probability ${Number(share) / 2 ** 31}`,
  ]),
  phrase(String.raw`(jump|goto) (\S+)`, (verb, chain) => [`-${verb[0]} ${chain}`]),
  phrase(String.raw`dnat(?: ip6?)? to (\S+)`, (to) => ["-j DNAT", `--to-destination ${to}`]),
  phrase(String.raw`snat to (\S+)`, (to) => ["-j SNAT", `--to-source ${to}`]),
  phrase(String.raw`redirect to :(\S+)`, (ports) => ["-j REDIRECT", `--to-ports ${ports}`]),
  phrase(String.raw`(accept|drop|return|masquerade)(?: \S*random\S*)?`, (verdict) => [`-j ${verdict.toUpperCase()}`]),
];

const hex = (number: string) => `0x${Number(number).toString(16)}`;

export const translateNftRule = (text: string, chain: string): string =>
  ruleLine(chain, translated(text, OPTIONS, VERDICT, [UNREADABLE]).flat());

/** Whether a line outside any table is a rule of nft's that may lead to a pod, as a grep leaves it. */
export const isNftPortRule = (line: string): boolean =>
  /^(meta|ip6?|tcp|udp|sctp|[io]ifname) /.test(line) && / (jump|goto|dnat( ip6?)? to) \S/.test(line);
