import { MASQ_CHAIN, SETMARK_CHAIN } from "../../cni/rule-names.ts";
import { describeTable } from "../../writers/rules.ts";
import { needing } from "../check.ts";
import { iptablesFor } from "../firewalls.ts";

const DEFAULT_MARK = "0x2000/0x2000";

export const checkMasquerade = needing(["bareMasquerades"], ({ facts }, { bareMasquerades }) =>
  bareMasquerades.map(({ position, ...table }) => {
    const { shared } = facts.evidence.rules.tables.find((each) => describeTable(each) === describeTable(table)) ?? {};
    const [, mark = DEFAULT_MARK] =
      /--set-xmark (0x[\da-f]+\/0x[\da-f]+)/.exec(shared?.[SETMARK_CHAIN]?.join() ?? "") ?? [];
    return {
      code: "masquerades-all",
      message: `every connection is masqueraded in ${describeTable(table)}, so pods do not see their clients and loopback servers such as a local DNS may fail`,
      evidence: [`rule ${position} of ${MASQ_CHAIN} has lost its match on the mark ${mark}`],
      fix: `${iptablesFor(table.backend, table.family)} -t nat -R ${MASQ_CHAIN} ${position} -m mark --mark ${mark} -j MASQUERADE`,
    };
  }),
);
