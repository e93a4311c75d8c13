// Which iptables mode the runtime's plugins write to. An operator's shell may select the other, and a pod's DEL would never
// find a rule that was written there.

import { oldestFirst } from "../host/boot-stamp.ts";
import { distinct } from "../host/collections.ts";
import { okValue } from "../host/failure.ts";
import type { IptablesMode } from "../netfilter/iptables/tools.ts";
import type { Backend } from "../store/record.ts";
import type { Survey } from "../verdict/inquiry.ts";
import { isByPlugin } from "../writers/writers.ts";
import type { Env } from "./env.ts";

export const asIptablesMode = (backend?: Backend): IptablesMode | undefined =>
  backend === "nftables" ? undefined : backend;

/** The first of these sources that shows one mode and not both. Undefined if none does. */
export async function iptablesModeOfRuntime({ dataplane }: Env, { facts }: Survey): Promise<IptablesMode | undefined> {
  const { records, now, evidence } = facts;
  const ofThisBoot = records.filter(({ boot }) => boot === now.boot).toSorted(oldestFirst);
  const recorded = ofThisBoot.flatMap(({ firewall }) => asIptablesMode(firewall?.backend) ?? []).at(-1);
  if (recorded) return recorded;
  const { ofDaemons, ofShells } = await dataplane.readIptablesModes(okValue(evidence.processes)?.hostPids ?? []);
  const withRules = evidence.rules.tables
    .filter((table) => isByPlugin(table) && table.groups.length > 0)
    .flatMap(({ backend }) => asIptablesMode(backend) ?? []);
  return [ofDaemons, withRules, ofShells].map(distinct).find(({ length }) => length === 1)?.[0];
}
