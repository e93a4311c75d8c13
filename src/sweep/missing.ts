// Finds the rules that live pods have lost, and the iptables mode in which to restore them. A pod is expected to have
// only the rules that its own ADD gave it.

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

export const REPAIR_SCOPE = { depth: "withMasquerade" } as const;

export async function findMissingRules(env: Env, found: Survey): Promise<MissingRules[]> {
  return missingRulesOf(found, liveAttachments(found, env.cni().chains), await readForRepair(env, found));
}

/** Reads what the survey lacks for telling which rules are missing. */
export async function readForRepair(env: Env, found: Survey): Promise<RepairReadings> {
  const { chains } = env.cni();
  const attachments = liveAttachments(found, chains);
  const ipMasq = attachments.flatMap((attachment) => {
    const backend = ipMasqAtAdd(attachment, chains);
    return backend ? [[attachmentKey(attachment), backend]] : [];
  });
  const read = { ipMasq: Object.fromEntries(ipMasq), unforwarded: await findUnforwarded(env, found, attachments) };
  const seemsToLackRules =
    missingRulesOf(found, attachments, read).length > 0 ||
    lostPortsIn(found.facts.evidence.rules, expectedPortsOf(found)).length > 0;
  // The survey read the rules first, so a pod that started during it seems to have none. A later reading shows them.
  return { ...read, laterRules: seemsToLackRules ? await env.dataplane.readRules(REPAIR_SCOPE) : undefined };
}

export const asIptablesMode = (backend?: Backend): IptablesMode | undefined =>
  backend === "nftables" ? undefined : backend;

/**
 * The iptables mode that the runtime's plugins write to. An operator's shell may select the other mode, and a pod's DEL
 * would never find a rule that was written there.
 *
 * The latest record of this boot decides. Without one, the first of these that shows exactly one mode decides: the
 * runtime daemons, the tables that have the plugins' rules, and the shells. Undefined if none does.
 */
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

/**
 * The backend in which the pod's ADD wrote ipMasq rules, if it did. Without a cached result this is taken from the
 * present conflist, but only if that file is older than the pod's address.
 */
function ipMasqAtAdd({ record, judgement, cached }: LiveAttachment, chains: Chain[]): IpMasqBackend | undefined {
  if (cached?.conflist) return ipMasqOf(cached.conflist, record.id);
  const chain = chains.find(({ name }) => name === record.network);
  const backend = chain && ipMasqOf(chain, record.id);
  if (!chain || !backend) return undefined;
  const addedMs = Math.min(Date.parse(record.time), ...judgement.owner.leases.map(({ writtenMs }) => writtenMs));
  const file = statSync(chain.path, { throwIfNoEntry: false });
  return file && file.mtimeMs <= addedMs ? backend : undefined;
}

/**
 * The addresses of live pods that have lost the firewall plugin's rules. That plugin may come after `ledger` in the
 * chain, so only a cached result shows that it has run.
 */
async function findUnforwarded(env: Env, { facts }: Survey, attachments: LiveAttachment[]): Promise<string[]> {
  const runsFirewalld = once(() =>
    okValue(facts.evidence.processes)?.hostPids.some((pid) => processName(pid) === "firewalld"),
  );
  const expected = attachments.filter(({ cached }) => {
    const entry = entryOf(cached?.conflist, "firewall");
    return entry && (entry.backend ? entry.backend === "iptables" : !runsFirewalld());
  });
  if (expected.length === 0) return [];
  const whole = (await env.dataplane.readForwardRules()).filter(({ isWhole }) => isWhole);
  const forwarded = new Set(whole.map(({ address }) => address));
  const lacking = expected
    .flatMap(({ record }) => record.addresses)
    .filter((cidr) => !forwarded.has(withoutPrefix(cidr)));
  if (lacking.length === 0) return [];
  // These rules were read after the survey, so a pod that was deleted in between only seems to have lost them.
  const later = liveAttachments(await surveyNode(env, REPAIR_SCOPE.depth), env.cni().chains);
  return lacking.filter((cidr) => later.some(({ record }) => record.addresses.includes(cidr)));
}
