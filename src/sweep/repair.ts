// Missing rules come back through the real portmap, so they are what this node's portmap and settings would write.

import { familyOf, inSubnets, subnetOf, withoutPrefix } from "../cni/address.ts";
import { addressingOf, ipMasqOf } from "../cni/ipam.ts";
import { ipMasqRules, skippedPortRules } from "../firewall/iptables/rewrite.ts";
import { selectedIptables } from "../firewall/iptables/tools.ts";
import type { TableRules } from "../firewall/rules.ts";
import { failureIn } from "../firewall/rules.ts";
import { attemptAsync } from "../host/attempt.ts";
import { memoized } from "../host/collections.ts";
import type { Backend } from "../store/record.ts";
import type { Survey } from "../verdict/inquiry.ts";
import { nameOf } from "../verdict/owners.ts";
import {
  describeShortfall,
  familiesLacking,
  isOutdated,
  liveAttachments,
  type Shortfall,
  shortfallsIn,
} from "../verdict/repair.ts";
import type { Door } from "./door.ts";
import { withDoor } from "./door.ts";
import type { Env } from "./env.ts";
import { surveyNode } from "./gather.ts";
import { emptyOutcome, type Outcome, problemsOf, type Trouble } from "./outcome.ts";
import { sweepThrough } from "./sweep.ts";

export interface Repair {
  shortfall: Shortfall;
  /** Why it is not mended. */
  failure?: string;
}

const SCOPE = { depth: "entries" } as const;

export async function findShortfalls(env: Env, found: Survey): Promise<Shortfall[]> {
  const suspects = shortfallsIn(
    found.facts.evidence.rules,
    liveAttachments(found, env.cni().chains, memoized(ipMasqOf)),
  );
  // The survey read the rules first, so a pod that was born during it seems to have none.
  return suspects.length === 0 ? [] : shortfallsIn(await env.dataplane.readRules(SCOPE), suspects);
}

/** Mends those of `wanted` that still may be mended once the lock is ours. */
export async function repair(env: Env, wanted: Shortfall[], outcome: Outcome): Promise<Repair[]> {
  const keyOf = ({ record: { id, ifname } }: Shortfall) => `${id} ${ifname}`;
  const keys = new Set(wanted.map(keyOf));
  if (keys.size === 0) return [];

  return withDoor(env, outcome, async (door) => {
    const due = (await findShortfalls(env, await surveyNode(env, SCOPE.depth))).filter(
      (each) => !each.bar && keys.has(keyOf(each)),
    );
    const repairs: Repair[] = [];
    // Oldest first, so that of two pods on one port the same one wins as before.
    for (const shortfall of due.toSorted((a, b) => a.record.uptime - b.record.uptime)) {
      if (isOutdated(shortfall.record, env.store.readRecord(shortfall.record))) continue;
      repairs.push({ shortfall, failure: await mend(door, env, shortfall) });
    }

    // A DEL notes itself before it reads the rules, and we write the rules before we read its note. So if a pod has
    // left while portmap ran, either its DEL or this sweep takes the rules away again.
    const ids = new Set(repairs.map(({ shortfall }) => shortfall.record.id));
    const cleanUp = emptyOutcome();
    const after = await sweepThrough(
      door,
      env,
      {
        scope: SCOPE,
        thorough: false,
        withLeases: false,
        only: ({ id = "" }) => ids.has(id),
        policyOf: () => ({ mode: "enforce", collectAll: false }),
      },
      cleanUp,
    );
    outcome.problems.push(...problemsOf(cleanUp));
    const { rules } = after.facts.evidence;
    const left = new Map(
      shortfallsIn(
        rules,
        repairs.map(({ shortfall }) => shortfall),
      ).map((each) => [each.record, each]),
    );
    const results = repairs.map(({ shortfall, failure }) => {
      const lacking = left.get(shortfall.record);
      return {
        shortfall,
        failure:
          failure ??
          failureIn(rules, familiesLacking(shortfall))?.why ??
          (lacking && `portmap did not write ${describeShortfall(lacking)}`),
      };
    });
    env.store.raiseTally("repaired", results.filter(({ failure }) => !failure).length);
    return results;
  });
}

/** Returns why it could not. */
async function mend(door: Door, env: Env, shortfall: Shortfall): Promise<string | undefined> {
  const families = familiesLacking(shortfall);
  const failure = families.length > 0 ? await door.rewrite(shortfall) : undefined;
  const backend = shortfall.record.firewall?.backend ?? shortfall.groups[0]?.backend;
  const isSkipping = !failure && families.includes("ipv6") && backend === "iptables-legacy";
  const own = await attemptAsync(async () => [
    ...(isSkipping ? await skippedPorts(env, shortfall) : []),
    ...(await masquerades(env, shortfall, backend)),
  ]);
  const ownFailure = own.ok ? own.value.length > 0 && (await door.complete(shortfall, own.value)) : own.why;
  return failure ?? (ownFailure || undefined);
}

async function skippedPorts(env: Env, shortfall: Shortfall): Promise<TableRules[]> {
  const [left] = shortfallsIn(await env.dataplane.readRules(SCOPE), [shortfall]);
  const missing = left?.forwards.filter(({ address }) => familyOf(address) === "ipv6") ?? [];
  return left?.groups.flatMap((group) => (group.family === "ipv6" && skippedPortRules(group, missing)) || []) ?? [];
}

async function masquerades(
  env: Env,
  { record, ipMasq, unmasqueraded }: Shortfall,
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
  repairs.flatMap(({ shortfall, failure }) =>
    failure ? { code: "write-failed", reason: `cannot repair ${nameOf(shortfall.judgement.owner)}: ${failure}` } : [],
  );
