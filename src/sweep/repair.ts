// Missing rules come back through the real plugins, so they are what this node's plugins and settings would write.

import { familyOf, inSubnets, subnetOf, withoutPrefix } from "../cni/address.ts";
import { addressingOf } from "../cni/ipam.ts";
import { attemptAsync, DONE } from "../host/attempt.ts";
import { selectedIptables } from "../netfilter/iptables/tools.ts";
import type { Backend } from "../store/record.ts";
import { nameOf } from "../verdict/owners.ts";
import {
  attachmentKey,
  describeMissing,
  familiesLacking,
  isOutdated,
  type MissingRules,
  missingRulesIn,
} from "../verdict/repair.ts";
import { ipMasqRules, skippedPortRules } from "../writers/portmap/iptables/rewrite.ts";
import type { TableRules } from "../writers/rules.ts";
import { failureIn } from "../writers/rules.ts";
import type { Env } from "./env.ts";
import { surveyNode } from "./gather.ts";
import { findMissingRules, SCOPE } from "./missing.ts";
import { absorb, emptyOutcome, type Outcome, type Trouble } from "./outcome.ts";
import { sweepThrough } from "./sweep.ts";
import type { Writer } from "./writer.ts";
import { withWriter } from "./writer.ts";

export interface Repair {
  missing: MissingRules;
  /** Why it is not mended. */
  failure?: string;
}

/** Mends those of `wanted` that still may be mended once the lock is ours. */
export async function repair(env: Env, wanted: MissingRules[], outcome: Outcome): Promise<Repair[]> {
  const keys = new Set(wanted.map(attachmentKey));
  if (keys.size === 0) return [];

  // A sweep forgets what earlier ones withheld or failed at, so the one below gets an outcome of its own.
  const own = emptyOutcome();
  return withWriter(env, own, async (writer) => {
    const due = (await findMissingRules(env, await surveyNode(env, SCOPE.depth))).filter(
      (each) => !each.blockedBy && keys.has(attachmentKey(each)),
    );
    const repairs: Repair[] = [];
    // Oldest first, so that of two pods on one port the same one wins as before.
    for (const missing of due.toSorted((a, b) => a.record.uptime - b.record.uptime)) {
      if (isOutdated(missing.record, env.store.readRecord(missing.record))) continue;
      repairs.push({ missing, failure: await mend(writer, env, missing) });
    }

    // A DEL notes itself before it reads the rules, and we write the rules before we read its note. So if a pod has
    // left while portmap ran, either its DEL or this sweep takes the rules away again.
    const ids = new Set(repairs.map(({ missing }) => missing.record.id));
    const after = await sweepThrough(
      writer,
      env,
      {
        scope: SCOPE,
        thorough: false,
        withLeases: false,
        only: ({ id = "" }) => ids.has(id),
        policyOf: () => ({ mode: "enforce", collectAll: false }),
      },
      own,
    );
    const { rules } = after.facts.evidence;
    const left = new Map(
      missingRulesIn(
        rules,
        // The firewall plugin has answered for its own.
        repairs.map(({ missing }) => ({ ...missing, unforwarded: [] })),
      ).map((each) => [each.record, each]),
    );
    const results = repairs.map(({ missing, failure }) => {
      const lacking = left.get(missing.record);
      return {
        missing,
        failure:
          failure ??
          failureIn(rules, familiesLacking(missing))?.why ??
          (lacking && `portmap did not write ${describeMissing(lacking)}`),
      };
    });
    env.store.raiseTally("repaired", results.filter(({ failure }) => !failure).length);
    return results;
  }).finally(() => absorb(outcome, own));
}

/** Returns why it could not. */
async function mend(writer: Writer, env: Env, missing: MissingRules): Promise<string | undefined> {
  const families = familiesLacking(missing);
  const rewritten = families.length + missing.unforwarded.length > 0 ? await writer.rewrite(missing) : DONE;
  const backend = missing.record.firewall?.backend ?? missing.groups[0]?.backend;
  const isSkipping = rewritten.ok && families.includes("ipv6") && backend === "iptables-legacy";
  const own = await attemptAsync(async () => [
    ...(isSkipping ? await skippedPorts(env, missing) : []),
    ...(await masquerades(env, missing, backend)),
  ]);
  const completed = own.ok && own.value.length > 0 ? await writer.complete(missing, own.value) : own;
  return [rewritten, completed].find((each) => !each.ok)?.why;
}

async function skippedPorts(env: Env, missing: MissingRules): Promise<TableRules[]> {
  const [left] = missingRulesIn(await env.dataplane.readRules(SCOPE), [missing]);
  const forwards = left?.forwards.filter(({ address }) => familyOf(address) === "ipv6") ?? [];
  return left?.groups.flatMap((group) => (group.family === "ipv6" && skippedPortRules(group, forwards)) || []) ?? [];
}

async function masquerades(
  env: Env,
  { record, ipMasq, unmasqueraded }: MissingRules,
  known?: Backend,
): Promise<TableRules[]> {
  if (unmasqueraded.length === 0) return [];
  const backend = known && known !== "nftables" ? known : (await selectedIptables(env.programs))?.mode;
  if (ipMasq !== "iptables" || !backend)
    throw new Error("its ipMasq rules were in nftables, where ledger writes none; delete the pod");
  const chain = env.cni().chains.find(({ name }) => name === record.network);
  return unmasqueraded.map((cidr) => {
    const address = withoutPrefix(cidr);
    // A pod that was adopted from its lease has no prefix length on record.
    const subnet = /\/(32|128)$/.test(cidr)
      ? chain && addressingOf(chain)?.subnets.find((each) => inSubnets([each])(address))
      : subnetOf(cidr);
    if (!subnet) throw new Error(`the subnet of ${address} is not known`);
    return ipMasqRules(backend, record, address, subnet);
  });
}

export const repairFailures = (repairs: Repair[]): Trouble[] =>
  repairs.flatMap(({ missing, failure }) =>
    failure ? { code: "write-failed", reason: `cannot repair ${nameOf(missing.judgement.owner)}: ${failure}` } : [],
  );
