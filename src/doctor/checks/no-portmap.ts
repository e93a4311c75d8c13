import { type Conflist, delegatesOf, isMultus, type PluginEntry, takesPorts } from "../../cni/conflist.ts";
import { describePorts } from "../../cni/ports.ts";
import { judge } from "../../verdict/judge.ts";
import { ownerOfCached } from "../../verdict/owners.ts";
import { subjectOf } from "../../verdict/removal.ts";
import { needing } from "../check.ts";
import type { Finding } from "../findings.ts";

/** Multus that names its delegate elsewhere may have a portmap there. Cilium reads hostPorts from the API. */
function mayServePorts(conflist: Conflist): boolean {
  const delegates = delegatesOf(conflist).map((each) => each.conflist);
  const serves = (plugin: PluginEntry) =>
    isMultus(plugin)
      ? delegates.length === 0
      : /cilium/.test(plugin.type) || (plugin.type !== "ledger" && takesPorts(plugin));
  return conflist.plugins.some(serves) || delegates.some(mayServePorts);
}

/** Only the result cache shows what a pod asked for where no plugin was told. */
export const checkPortmap = needing([], ({ facts }) =>
  [...Map.groupBy(facts.cache, ({ id }) => id).values()].flatMap((own): Finding[] => {
    const asking = own.find(({ askedFor = [] }) => askedFor.length > 0);
    if (!asking?.conflist || own.some(({ conflist }) => !conflist || mayServePorts(conflist))) return [];
    const judgement = judge(ownerOfCached(asking, facts), facts);
    if (
      judgement.verdict !== "live" ||
      facts.savedPortsOf(asking.id).length > 0 ||
      facts.listedAs(asking.id).some(({ runtime }) => /cri-?o/i.test(runtime.runtime))
    )
      return [];
    return [
      {
        code: "no-portmap",
        ...subjectOf(judgement.owner),
        message: `${describePorts(asking.askedFor ?? [])} is dead, since nothing in the pod's chain serves hostPorts`,
        evidence: [
          `it was added by ${asking.conflist.plugins.map(({ type }) => type).join(", ")}, of which none has the portMappings capability`,
        ],
        fix: "chain portmap with that capability, then delete the pod",
      },
    ];
  }),
);
