import { targetOf } from "../../firewall/iptables/listing.ts";
import { openRuleSource } from "../../firewall/path/read.ts";
import { distinct } from "../../host/collections.ts";
import { writerOf } from "../describe-path.ts";
import type { Check } from "../findings.ts";

/** Writers that keep hostPort rules of their own, which we neither judge nor change. */
const UNMANAGED = ["netavark", "CRI-O or kubenet"];

export const checkOtherWriters: Check = async (_, { programs }) => {
  const { ruleset, settle } = openRuleSource(programs);
  const entries = ruleset.baseChains.filter(({ isNat, hook }) => isNat && hook === "prerouting");
  const names = await settle(entries, (base) => {
    // In nftables each writer has a table of its own.
    if (base.backend === "nftables") return [base.table];
    const chain = ruleset.chainAt(base);
    return [base.table, ...(typeof chain === "string" ? [] : chain.rules.flatMap(({ text }) => targetOf(text) ?? []))];
  });
  return [...Map.groupBy(distinct(names.flat()), (name) => writerOf([{ place: name, text: "" }]))]
    .filter(([writer]) => UNMANAGED.includes(writer))
    .map(([writer, evidence]) => ({
      note: "other-writer",
      message: `${writer} keeps hostPort rules here, which ledger does not judge`,
      evidence,
    }));
};
