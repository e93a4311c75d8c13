import { oldestFirst } from "../../host/boot-stamp.ts";
import { distinct } from "../../host/collections.ts";
import { describeTable } from "../../writers/rules.ts";
import { isByPlugin } from "../../writers/writers.ts";
import { needing } from "../check.ts";

/** portmap's DEL cleans only the backend that it would write to now. */
export const checkBackends = needing(["iptablesMode"], ({ facts }, { iptablesMode }) => {
  const inUse = facts.evidence.rules.tables.filter(
    (table) => isByPlugin(table) && table.groups.some(({ purpose }) => purpose === "hostport"),
  );
  const latest = facts.records.filter(({ firewall }) => firewall).toSorted(oldestFirst);
  const withRules = distinct<string>(inUse.map(({ backend }) => backend));
  const next = latest.at(-1)?.firewall?.backend ?? (withRules.includes("nftables") ? undefined : iptablesMode);
  const backends = distinct([...withRules, ...(next ? [next] : [])]);
  if (backends.length < 2) return [];
  return [
    {
      code: "split-backend",
      message: `hostPort rules are split between ${backends.join(" and ")}`,
      evidence: [
        ...inUse.map((table) => `${describeTable(table)} has rules`),
        ...(next ? [`new pods' rules go to ${next}`] : []),
      ],
      fix: "make the runtime's PATH select one iptables mode, recreate the pods of the other, then: ledger gc",
    },
  ];
});
