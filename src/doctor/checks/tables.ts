// Faults of a whole nat table.

import { entryOf, servesHostPorts } from "../../cni/conflist.ts";
import { MASQ_CHAIN, SETMARK_CHAIN } from "../../cni/rule-names.ts";
import type { Chain } from "../../config/chains.ts";
import { oldestFirst } from "../../host/boot-stamp.ts";
import { distinct } from "../../host/collections.ts";
import { advice, command } from "../../host/fix.ts";
import { abridge } from "../../host/text.ts";
import { HOOKS, iptablesFor, nftFamilyOf } from "../../netfilter/chains.ts";
import { PORT_RULE_CHAINS } from "../../netfilter/iptables/listing.ts";
import type { NativeRules } from "../../snapshot/rules.ts";
import { describeTable } from "../../writers/rules.ts";
import { isByPlugin } from "../../writers/writers.ts";
import { needing } from "../findings.ts";

const PLACES_SHOWN = 8;
/** A name that is safe in a printed command. nft or a shell may read any other name as syntax. */
const PLAIN_NAME = /^[a-zA-Z][\w-]*$/;

const DEFAULT_MARK = "0x2000/0x2000";

/** Native rules in a table named nat are a fault only if iptables has port rules in that table, or is about to. */
export const checkNativeRules = needing(["nativeRules", "iptablesMode", "config"], (_, sources) => {
  const { nativeRules, iptablesMode, config } = sources;
  const usesIptables = (chain: Chain) =>
    chain.isActive && servesHostPorts(chain) && entryOf(chain, "portmap")?.backend !== "nftables";
  const getsNewRules = iptablesMode === "iptables-nft" && config.chains.some(usesIptables);
  return nativeRules
    .filter(({ family, hasPortRules }) => hasPortRules || (family === "ipv4" && getsNewRules))
    .map((found) => {
      const table = `${nftFamilyOf(found.family)} nat`;
      const places = [
        ...found.chains.map((chain) => `the base chain ${chain}`),
        ...found.rules.map(({ chain, handle }) => `the rule with handle ${handle} in ${chain}`),
      ];
      return {
        code: "incompatible-table",
        message: `the table ${table} is incompatible with iptables, since it has native nftables rules; older plugins then fail every pod with a hostPort`,
        evidence: [
          ...(places.length > 0 ? [`nft has written ${abridge(places, PLACES_SHOWN, ", ")}`] : []),
          `"nft -a list table ${table}" shows them`,
        ],
        ...advice(adviceFor(found, table)),
      };
    });
});

export const checkMasquerade = needing(["bareMasquerades"], ({ facts }, { bareMasquerades }) =>
  bareMasquerades.map(({ position, ...table }) => {
    const { shared } = facts.evidence.rules.tables.find((each) => describeTable(each) === describeTable(table)) ?? {};
    const [, mark = DEFAULT_MARK] =
      /--set-xmark (0x[\da-f]+\/0x[\da-f]+)/.exec(shared?.[SETMARK_CHAIN]?.join() ?? "") ?? [];
    return {
      code: "masquerades-all",
      message: `every connection is masqueraded in ${describeTable(table)}, so pods do not see their clients and loopback servers such as a local DNS may fail`,
      evidence: [`rule ${position} of ${MASQ_CHAIN} has lost its match on the mark ${mark}`],
      ...command`${iptablesFor(table.backend, table.family)} -t nat -R ${MASQ_CHAIN} ${position} -m mark --mark ${mark} -j MASQUERADE`,
    };
  }),
);

/** portmap's DEL cleans only the backend that it would currently write to, so rules in another backend leak. */
export const checkBackends = needing(["iptablesMode"], ({ facts }, { iptablesMode }) => {
  const inUse = facts.evidence.rules.tables.filter(
    (table) => isByPlugin(table) && table.groups.some(({ purpose }) => purpose === "hostport"),
  );
  const byAge = facts.records.filter(({ firewall }) => firewall).toSorted(oldestFirst);
  const withRules = distinct<string>(inUse.map(({ backend }) => backend));
  const nextBackend = byAge.at(-1)?.firewall?.backend ?? (withRules.includes("nftables") ? undefined : iptablesMode);
  const backends = distinct([...withRules, ...(nextBackend ? [nextBackend] : [])]);
  if (backends.length < 2) return [];
  return [
    {
      code: "split-backend",
      message: `hostPort rules are split between ${backends.join(" and ")}`,
      evidence: [
        ...inUse.map((table) => `${describeTable(table)} has rules`),
        ...(nextBackend ? [`new pods' rules go to ${nextBackend}`] : []),
      ],
      ...advice(
        `make the runtime's PATH select one iptables mode, recreate the pods of the other, then run "ledger gc"`,
      ),
    },
  ];
});

function adviceFor({ rules, chains }: NativeRules, table: string): string {
  // Loading a saved ruleset with `nft -f` turns the port writers' rules into native rules without their comments.
  if (rules.some(({ chain }) => isPortWriterChain(chain)))
    return `take ${table} out of the ruleset that nft loads, and plan to restart whatever else writes to it; then run "nft delete table ${table} && ledger repair"`;
  const names = [...chains, ...rules.map(({ chain }) => chain)];
  const move = "copy the native rules that you need into a table with another name";
  if (names.length === 0 || names.length > PLACES_SHOWN || !names.every((name) => PLAIN_NAME.test(name)))
    return `${move}, and delete them from ${table}`;
  const commands = [
    ...rules.map(({ chain, handle }) => `nft delete rule ${table} ${chain} handle ${handle}`),
    ...chains.map((chain) => `nft flush chain ${table} ${chain} && nft delete chain ${table} ${chain}`),
  ];
  return `${move}; then run "${commands.join(" && ")}"`;
}

const isPortWriterChain = (chain: string) =>
  PORT_RULE_CHAINS.test(chain) && !HOOKS.some((hook) => hook.toUpperCase() === chain);
