// Reads nf_tables directly over netlink. This avoids the nft program, which before 1.0.1 fetches all of kube-proxy's
// rules for any `nft list`.

import { existsSync, readFileSync } from "node:fs";
import { tolerate } from "../host/failure.ts";
import { readIfPresent } from "../host/files.ts";
import {
  allAttributesIn,
  attributesIn,
  dump,
  request,
  retryUntilConsistent,
  scan,
  textAttribute,
  textIn,
} from "../host/netlink.ts";
import { type BaseChain, type ChainTest, HOOKS } from "./chains.ts";
import { type NetfilterFamily, NFGENMSG_BYTES, nfgenmsg, withNetfilter } from "./nfnetlink.ts";

const NFT_MSG_GETTABLE = 0xa01;
const NFT_MSG_GETCHAIN = 0xa04;
const NFT_MSG_GETRULE = 0xa07;
const NFT_MSG_GETSET = 0xa0a;
const NFT_MSG_GETSETELEM = 0xa0d;
const NFT_MSG_GETGEN = 0xa10;
const NFTA_GEN_ID = 1;
const NFTA_SET_ELEM_LIST = { table: 1, set: 2, elements: 3 };
const NFTA_SET_TABLE = 1;
const NFTA_SET_NAME = 2;
const NFTA_RULE_TABLE = 1;
const NFTA_RULE_CHAIN = 2;
const NFTA_RULE_HANDLE = 3;
const NFTA_RULE_EXPRESSIONS = 4;
const NFTA_RULE_USERDATA = 7;
const NFTA_EXPR_NAME = 1;
const NFTA_TABLE_NAME = 1;
const NFTA_TABLE_FLAGS = 2;
const NFTA_TABLE_HANDLE = 4;
const NFT_TABLE_F_DORMANT = 1;
const NFTA_CHAIN_TABLE = 1;
const NFTA_CHAIN_NAME = 3;
const NFTA_CHAIN_HOOK = 4;
const NFTA_CHAIN_POLICY = 5;
const NFTA_CHAIN_TYPE = 7;
const NFTA_HOOK = { number: 1, priority: 2, device: 3, devices: 4 };
const NF_DROP = 0;

/** The name of a set or a map that is written inside a rule. The kernel reuses a freed name for other elements. */
const ANONYMOUS_SET = /__(?:set|map)\d+/g;
/** Family names by the kernel's numbers. arp is left out, because it sees no IP packets. */
const FAMILY_NAMES: Record<number, string> = { 1: "inet", 2: "ip", 5: "netdev", 7: "bridge", 10: "ip6" };

export interface TableName {
  family: NetfilterFamily;
  name: string;
}

export const hasTable = ({ family, name }: TableName): boolean =>
  withNetfilter((socket) => exists(socket, NFT_MSG_GETTABLE, [nfgenmsg(family), textAttribute(NFTA_TABLE_NAME, name)]));

/** The names among `chains` that exist in the table. */
export function existingChains({ family, name }: TableName, chains: string[]): string[] {
  const table = [nfgenmsg(family), textAttribute(NFTA_CHAIN_TABLE, name)];
  return withNetfilter((socket) =>
    chains.filter((chain) => exists(socket, NFT_MSG_GETCHAIN, [...table, textAttribute(NFTA_CHAIN_NAME, chain)])),
  );
}

export function readChainNames({ family, name }: TableName): string[] {
  return withNetfilter((socket) =>
    pickFrom(socket, NFT_MSG_GETCHAIN, [nfgenmsg(family)], (chain) => {
      const [table, chainName = ""] = attributesIn(chain, NFGENMSG_BYTES, [NFTA_CHAIN_TABLE, NFTA_CHAIN_NAME]).map(
        textIn,
      );
      return table === name ? chainName : undefined;
    }),
  );
}

/** Calls `use` with a function that reads one chain's rules as raw netlink messages. An absent chain has no rules. */
export function withRawRules<Value>(
  { family, name }: TableName,
  use: (rulesIn: (chain: string) => Buffer[]) => Value,
): Value {
  const table = [nfgenmsg(family), textAttribute(NFTA_RULE_TABLE, name)];
  return withNetfilter((socket) =>
    use((chain) => dump(socket, NFT_MSG_GETRULE, [...table, textAttribute(NFTA_RULE_CHAIN, chain)])),
  );
}

/** The rules of a table that use an expression whose name is not in `known`. */
export function readRulesWithOtherExpressions(
  { family, name }: TableName,
  known: string[],
): { chain: string; handle: number }[] {
  const wanted = [NFTA_RULE_CHAIN, NFTA_RULE_HANDLE, NFTA_RULE_EXPRESSIONS];
  const isKnown = (expression: Buffer) => known.includes(nameOf(expression));
  return withNetfilter((socket) =>
    pickFrom(socket, NFT_MSG_GETRULE, [nfgenmsg(family), textAttribute(NFTA_RULE_TABLE, name)], (rule) => {
      const [chain, handle, expressions] = attributesIn(rule, NFGENMSG_BYTES, wanted);
      if (!handle || !expressions || allAttributesIn(expressions).every(isKnown)) return undefined;
      return { chain: textIn(chain) ?? "", handle: Number(handle.readBigUInt64BE()) };
    }),
  );
}

/** The elements of a set or map, as raw netlink attributes. An absent set has none. */
export function readRawElements({ family, name }: TableName, set: string): Buffer[] {
  const body = [
    nfgenmsg(family),
    textAttribute(NFTA_SET_ELEM_LIST.table, name),
    textAttribute(NFTA_SET_ELEM_LIST.set, set),
  ];
  return withNetfilter((socket) => elementsOf(socket, body));
}

/**
 * The bytes of all tables and base chains, and of the watched chains and sets. Counters are left out, and so are handles,
 * except in the chains for which `countsRewrites` holds.
 */
export const readRuleBytes = (isWatched: ChainTest, countsRewrites: ChainTest): Buffer[] =>
  withNetfilter((socket) => {
    const everyFamily = [Buffer.alloc(NFGENMSG_BYTES)];
    const tables = dump(socket, NFT_MSG_GETTABLE, everyFamily);
    const chains = pickFrom(socket, NFT_MSG_GETCHAIN, everyFamily, (chain) => {
      const [table, name, hook] = attributesIn(chain, NFGENMSG_BYTES, [
        NFTA_CHAIN_TABLE,
        NFTA_CHAIN_NAME,
        NFTA_CHAIN_HOOK,
      ]);
      const ref = refOf(chain, table, name);
      return hook || isWatched(ref) ? { ref, head: bytesIn(chain, [NFTA_CHAIN_HOOK, NFTA_CHAIN_POLICY]) } : undefined;
    });
    const sets = pickFrom(socket, NFT_MSG_GETSET, everyFamily, (set) => {
      const [table, name] = attributesIn(set, NFGENMSG_BYTES, [NFTA_SET_TABLE, NFTA_SET_NAME]);
      const ref = refOf(set, table, name);
      return isWatched(ref) ? ref : undefined;
    });
    const bytesOfSet = (ref: ObjectRef) => [
      ...requestFor(ref),
      ...elementsOf(socket, requestFor(ref)).sort(Buffer.compare),
    ];
    return [
      ...tables.map((table) => bytesIn(table, [NFTA_TABLE_NAME, NFTA_TABLE_FLAGS, NFTA_TABLE_HANDLE])),
      ...chains.flatMap(({ ref, head }) => {
        const rules = dump(socket, NFT_MSG_GETRULE, requestFor(ref)).flatMap((rule) =>
          partsOfRule(rule, countsRewrites(ref)),
        );
        const anonymousSets = rules.flatMap((part) => part.toString("latin1").match(ANONYMOUS_SET) ?? []);
        return [...requestFor(ref), head, ...rules, ...anonymousSets.flatMap((name) => bytesOfSet({ ...ref, name }))];
      }),
      ...sets.flatMap(bytesOfSet),
    ];
  });

/** The generation number, which the kernel increments at each transaction. */
export function readNftGeneration(): number {
  const reply = withNetfilter((socket) => request(socket, NFT_MSG_GETGEN, [Buffer.alloc(NFGENMSG_BYTES)]));
  const [id] = attributesIn(reply, NFGENMSG_BYTES, [NFTA_GEN_ID]);
  if (!id) throw new Error("nf_tables did not report its generation");
  return id.readUInt32BE();
}

/** Every chain that is hooked into the kernel, in any table. */
export function readBaseChains(): Omit<BaseChain, "backend">[] {
  const everyFamily = [Buffer.alloc(NFGENMSG_BYTES)];
  return withNetfilter((socket) => {
    const dormant = dump(socket, NFT_MSG_GETTABLE, everyFamily).flatMap((table) => {
      const [name, flags] = attributesIn(table, NFGENMSG_BYTES, [NFTA_TABLE_NAME, NFTA_TABLE_FLAGS]);
      return (flags?.readUInt32BE() ?? 0) & NFT_TABLE_F_DORMANT ? `${table[0]} ${textIn(name)}` : [];
    });
    const wanted = [NFTA_CHAIN_HOOK, NFTA_CHAIN_TABLE, NFTA_CHAIN_NAME, NFTA_CHAIN_POLICY, NFTA_CHAIN_TYPE];
    return pickFrom<Omit<BaseChain, "backend">>(socket, NFT_MSG_GETCHAIN, everyFamily, (chain) => {
      const [hook, table, name, policy, type] = attributesIn(chain, NFGENMSG_BYTES, wanted);
      const family = FAMILY_NAMES[chain.readUInt8()];
      if (!hook || !family || dormant.includes(`${chain[0]} ${textIn(table)}`)) return undefined;
      const [number, priority, device, devices] = attributesIn(hook, 0, Object.values(NFTA_HOOK));
      return {
        family,
        table: textIn(table) ?? "",
        name: textIn(name) ?? "",
        priority: priority?.readInt32BE() ?? 0,
        hook: (family !== "netdev" && HOOKS[number?.readUInt32BE() ?? -1]) || "device",
        devices: (devices ? allAttributesIn(devices) : [device]).flatMap((each) => textIn(each) ?? []),
        isNat: textIn(type) === "nat",
        drops: policy?.readUInt32BE() === NF_DROP,
      };
    });
  });
}

/** Whether nf_tables is already loaded, so that a query will not make the kernel load the module. */
export function isNftablesLoaded(): boolean {
  if (existsSync("/sys/module/nf_tables") || !existsSync("/proc/modules")) return true;
  if (/^nf_tables /m.test(readFileSync("/proc/modules", "utf8"))) return true;
  const release = readFileSync("/proc/sys/kernel/osrelease", "utf8").trim();
  // Without the list of built-in modules, assume yes: loading a needless module does less harm than missing a rule.
  return readIfPresent(`/lib/modules/${release}/modules.builtin`)?.includes("/nf_tables.ko") ?? true;
}

/** Runs `ask`. Undefined if nf_tables is not loaded or the kernel lacks it, in which case there are no tables. */
export const ifNftablesAnswers = <Value>(ask: () => Value): Value | undefined =>
  isNftablesLoaded() ? tolerate(["EPROTONOSUPPORT", "EINVAL"], ask) : undefined;

const exists = (socket: number, type: number, body: Buffer[]) =>
  tolerate(["ENOENT"], () => request(socket, type, body)) !== undefined;

/** Maps each message of a dump through `pick` and drops undefined. There may be too many messages to keep. */
function pickFrom<Value>(
  socket: number,
  type: number,
  body: Buffer[],
  pick: (item: Buffer) => Value | undefined,
): Value[] {
  let picked: Value[] = [];
  retryUntilConsistent(() => {
    picked = [];
    return scan(socket, type, body, (item) => {
      const value = pick(item);
      if (value !== undefined) picked.push(value);
    });
  });
  return picked;
}

function elementsOf(socket: number, body: Buffer[]): Buffer[] {
  const lists = tolerate(["ENOENT"], () => dump(socket, NFT_MSG_GETSETELEM, body)) ?? [];
  return lists.flatMap((list) =>
    attributesIn(list, NFGENMSG_BYTES, [NFTA_SET_ELEM_LIST.elements]).flatMap((all) =>
      all ? allAttributesIn(all) : [],
    ),
  );
}

/** A chain or a set, with the kernel's number for its family. */
type ObjectRef = ReturnType<typeof refOf>;

const refOf = (message: Buffer, table?: Buffer, name?: Buffer) => ({
  familyNumber: message.readUInt8(),
  family: FAMILY_NAMES[message.readUInt8()] ?? "",
  table: textIn(table) ?? "",
  name: textIn(name) ?? "",
});

/** The request for a chain's rules. That for a set's elements has the same attribute numbers. */
const requestFor = ({ familyNumber, table, name }: ObjectRef) => [
  Buffer.of(familyNumber, 0, 0, 0),
  textAttribute(NFTA_RULE_TABLE, table),
  textAttribute(NFTA_RULE_CHAIN, name),
];

const bytesIn = (message: Buffer, wanted: number[]) =>
  Buffer.concat(attributesIn(message, NFGENMSG_BYTES, wanted).filter((value) => value !== undefined));

function partsOfRule(rule: Buffer, withHandle: boolean): Buffer[] {
  const [expressions = Buffer.of()] = attributesIn(rule, NFGENMSG_BYTES, [NFTA_RULE_EXPRESSIONS]);
  return [
    ...allAttributesIn(expressions).filter((expression) => nameOf(expression) !== "counter"),
    bytesIn(rule, withHandle ? [NFTA_RULE_USERDATA, NFTA_RULE_HANDLE] : [NFTA_RULE_USERDATA]),
  ];
}

const nameOf = (expression: Buffer) => textIn(attributesIn(expression, 0, [NFTA_EXPR_NAME])[0]) ?? "";
