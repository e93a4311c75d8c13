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
const NFTA_SET_NAME = 2;
const NFTA_RULE_TABLE = 1;
const NFTA_RULE_CHAIN = 2;
const NFTA_RULE_HANDLE = 3;
const NFTA_RULE_EXPRESSIONS = 4;
const NFTA_RULE_USERDATA = 7;
const NFTA_EXPR_NAME = 1;
const NFTA_TABLE_NAME = 1;
const NFTA_TABLE_FLAGS = 2;
const NFT_TABLE_F_DORMANT = 1;
const NFTA_CHAIN_TABLE = 1;
const NFTA_CHAIN_NAME = 3;
const NFTA_CHAIN_HOOK = 4;
const NFTA_CHAIN_POLICY = 5;
const NFTA_CHAIN_TYPE = 7;
const NFTA_HOOK = { number: 1, priority: 2, device: 3, devices: 4 };
const NF_DROP = 0;
/** Family names by the kernel's numbers. arp is left out, because it sees no IP packets. */
const FAMILY_NAMES: Record<number, string> = { 1: "inet", 2: "ip", 5: "netdev", 7: "bridge", 10: "ip6" };

export interface TableName {
  family: NetfilterFamily;
  name: string;
}

export const hasTable = ({ family, name }: TableName): boolean =>
  withNetfilter((socket) => exists(socket, NFT_MSG_GETTABLE, [nfgenmsg(family), textAttribute(NFTA_TABLE_NAME, name)]));

/** The names among `chains` that exist in the table. */
export function chainsAmong({ family, name }: TableName, chains: string[]): string[] {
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
export function readRulesBeyond({ family, name }: TableName, known: string[]): { chain: string; handle: number }[] {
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
 * The bytes to hash to detect a change: the tables, the base chains, and the contents of the watched chains and sets.
 * Counters and most handles are left out.
 */
export const readRuleBytes = (isWatched: ChainTest): Buffer[] =>
  withNetfilter((socket) => {
    const everyFamily = [Buffer.alloc(NFGENMSG_BYTES)];
    const copyOf = (item: Buffer, wanted: number[]) =>
      Buffer.concat(attributesIn(item, NFGENMSG_BYTES, wanted).filter((value) => value !== undefined));
    /**
     * For each base chain and each watched chain or set: the request for its contents, and the bytes that identify it.
     * For both chains and sets, that request has the table in attribute 1 and the name in attribute 2.
     */
    const watched = (type: number, nameAt: number, hookAt = 0) =>
      pickFrom(socket, type, everyFamily, (item) => {
        const [tableBytes, nameBytes, hook] = attributesIn(item, NFGENMSG_BYTES, [1, nameAt, hookAt]);
        const [family = "", table = "", name = ""] = [
          FAMILY_NAMES[item.readUInt8()],
          textIn(tableBytes),
          textIn(nameBytes),
        ];
        if (!hook && !isWatched({ family, table, name })) return undefined;
        const request = [Buffer.of(item.readUInt8(), 0, 0, 0), textAttribute(1, table), textAttribute(2, name)];
        return { request, head: [...request, ...(hook ? [copyOf(item, [hookAt, NFTA_CHAIN_POLICY])] : [])] };
      });
    return [
      ...dump(socket, NFT_MSG_GETTABLE, everyFamily).map((table) => copyOf(table, [NFTA_TABLE_NAME, NFTA_TABLE_FLAGS])),
      ...watched(NFT_MSG_GETCHAIN, NFTA_CHAIN_NAME, NFTA_CHAIN_HOOK).flatMap(({ request, head }) => [
        ...head,
        ...dump(socket, NFT_MSG_GETRULE, request).flatMap(stablePartsOf),
      ]),
      ...watched(NFT_MSG_GETSET, NFTA_SET_NAME).flatMap(({ request, head }) => [
        ...head,
        ...elementsOf(socket, request).sort(Buffer.compare),
      ]),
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

/**
 * The parts of a rule that stay the same when it is rewritten unchanged. The handle is included if the rule uses an
 * anonymous set, because a replacement rule's set may get the same name.
 */
function stablePartsOf(rule: Buffer): Buffer[] {
  const [handle, expressions, comment] = attributesIn(rule, NFGENMSG_BYTES, [
    NFTA_RULE_HANDLE,
    NFTA_RULE_EXPRESSIONS,
    NFTA_RULE_USERDATA,
  ]);
  const stable = allAttributesIn(expressions ?? Buffer.of()).filter((expression) => nameOf(expression) !== "counter");
  return [...stable, comment, expressions?.includes("__") ? handle : undefined].filter((part) => part !== undefined);
}

const nameOf = (expression: Buffer) => textIn(attributesIn(expression, 0, [NFTA_EXPR_NAME])[0]) ?? "";
