// Finds the rules that live pods have lost. A pod is owed only what its own ADD gave it.

import { statSync } from "node:fs";
import { withoutPrefix } from "../cni/address.ts";
import { entryOf } from "../cni/conflist.ts";
import { type IpMasqBackend, ipMasqOf } from "../cni/ipam.ts";
import type { Chain } from "../config/chains.ts";
import { oldestFirst } from "../host/boot-stamp.ts";
import { distinct, once } from "../host/collections.ts";
import { okValue } from "../host/failure.ts";
import type { IptablesMode } from "../netfilter/iptables/tools.ts";
import { processName } from "../netns/processes.ts";
import type { Backend } from "../store/record.ts";
import { expectedPortsOf, lostPortsIn } from "../verdict/lost-ports.ts";
import {
  attachmentKey,
  type LiveAttachment,
  liveAttachments,
  type MissingRules,
  missingRulesOf,
  type RepairReadings,
} from "../verdict/repair.ts";
import type { Survey } from "../verdict/survey.ts";
import { isByPlugin } from "../writers/writers.ts";
import type { Env } from "./env.ts";
import { surveyNode } from "./survey.ts";

export const SCOPE = { depth: "withMasquerade" } as const;

export async function findMissingRules(env: Env, found: Survey): Promise<MissingRules[]> {
  return missingRulesOf(found, liveAttachments(found, env.cni().chains), await readForRepair(env, found));
}

export async function readForRepair(env: Env, found: Survey): Promise<RepairReadings> {
  const { chains } = env.cni();
  const attachments = liveAttachments(found, chains);
  const ipMasq = attachments.flatMap((each) => {
    const backend = ipMasqAtAdd(each, chains);
    return backend ? [[attachmentKey(each), backend]] : [];
  });
  const read = { ipMasq: Object.fromEntries(ipMasq), unforwarded: await findUnforwarded(env, found, attachments) };
  const isSuspect =
    missingRulesOf(found, attachments, read).length +
      lostPortsIn(found.facts.evidence.rules, expectedPortsOf(found)).length >
    0;
  return { ...read, laterRules: isSuspect ? await env.dataplane.readRules(SCOPE) : undefined };
}

/** Without a cached result the conflist tells, unless it has been written since the pod got its address. */
function ipMasqAtAdd({ record, judgement, cached }: LiveAttachment, chains: Chain[]): IpMasqBackend | undefined {
  if (cached?.conflist) return ipMasqOf(cached.conflist, record.id);
  const chain = chains.find(({ name }) => name === record.network);
  const backend = chain && ipMasqOf(chain, record.id);
  if (!chain || !backend) return undefined;
  const addedMs = Math.min(Date.parse(record.time), ...judgement.owner.leases.map(({ writtenMs }) => writtenMs));
  const file = statSync(chain.path, { throwIfNoEntry: false });
  return file && file.mtimeMs <= addedMs ? backend : undefined;
}

/** The firewall plugin may stand behind ours, so only a cached result shows that it has had its turn. */
async function findUnforwarded(env: Env, { facts }: Survey, attachments: LiveAttachment[]): Promise<string[]> {
  const runsFirewalld = once(() =>
    okValue(facts.evidence.processes)?.hostPids.some((pid) => processName(pid) === "firewalld"),
  );
  const owed = attachments.filter(({ cached }) => {
    const entry = entryOf(cached?.conflist, "firewall");
    return entry && (entry.backend ? entry.backend === "iptables" : !runsFirewalld());
  });
  if (owed.length === 0) return [];
  const whole = (await env.dataplane.readForwardRules()).filter(({ isWhole }) => isWhole);
  const forwarded = new Set(whole.map(({ address }) => address));
  const lacking = owed.flatMap(({ record }) => record.addresses).filter((cidr) => !forwarded.has(withoutPrefix(cidr)));
  if (lacking.length === 0) return [];
  // These rules are newer than the survey, so a pod that has left in between seems to have lost them.
  const later = liveAttachments(await surveyNode(env, SCOPE.depth), env.cni().chains);
  return lacking.filter((cidr) => later.some(({ record }) => record.addresses.includes(cidr)));
}

// Which iptables mode the runtime's plugins write to. An operator's shell may select the other, and a pod's DEL would never
// find a rule that was written there.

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
