// Compares one reading of kube-proxy's rules with one reading of the API objects. A mismatch may only be a change that
// kube-proxy has not written yet.

import * as z from "zod/mini";
import { contains, familyOf, rangeOf } from "../cni/address.ts";
import { distinct, indexBy, once } from "../host/collections.ts";
import { type Infer, mapOf, maybeText, texts } from "../host/schema.ts";
import { type ClusterState, type Node, objectKey, serviceKeyOf } from "../kube/objects.ts";
import { type Frontend, frontendSchema, frontendsOf, type ProxyQuirks } from "./expected.ts";
import { CLIENTS, type ProxyRules, proxyTableSchema, type Reach, reachOf } from "./rules.ts";

const differencesSchema = () =>
  z.object({
    /** Expected endpoints to which no rule of this Service port leads. */
    missing: texts(),
    /** Expected endpoints that another frontend or kind of client reaches, but this one does not. */
    unreachable: texts(),
    /** Endpoints that the rules lead to and should not. */
    leftOver: texts(),
    /** Endpoints that have an affinity rule and should not, or the reverse. */
    wrongAffinity: texts(),
  });
export type Differences = Infer<typeof differencesSchema>;

const mismatchSchema = () =>
  z.object({
    ...proxyTableSchema().shape,
    ...differencesSchema().shape,
    /** Undefined if the rules name no Service. */
    service: maybeText(),
    key: z.string(),
    /** Undefined if no Service has this address and port any more. */
    frontend: z.optional(frontendSchema()),
    clients: z.array(z.enum(CLIENTS)),
  });
export type Mismatch = Infer<typeof mismatchSchema>;

export const comparisonSchema = () =>
  z.object({
    frontends: z.array(frontendSchema()),
    mismatches: z.array(mismatchSchema()),
    /** The Services that could not be checked, each with the rule that ledger does not understand. */
    unknown: mapOf(z.string()),
  });
type Comparison = Infer<typeof comparisonSchema>;

export const cidrMismatchSchema = () =>
  z.object({ ...proxyTableSchema().shape, localCidrs: texts(), podCidr: z.string() });
type CidrMismatch = Infer<typeof cidrMismatchSchema>;

export function compare(state: ClusterState, tables: ProxyRules[], quirks: ProxyQuirks): Comparison {
  const slicesOf = indexBy(state.slices, (slice) => [serviceKeyOf(slice)]);
  const frontends = state.services.flatMap((service) =>
    frontendsOf(service, slicesOf(objectKey(service)), state.node, quirks),
  );
  const comparison: Comparison = { frontends, mismatches: [], unknown: new Map() };
  for (const table of tables) compareTable(table, comparison);
  return comparison;
}

/**
 * kube-proxy's local range may be the cluster's or the Node's, and either must contain the Node's podCIDR. A partial
 * sync can leave two ranges in the rules.
 */
export function compareCidrs({ podCidrs }: Node, tables: ProxyRules[]): CidrMismatch[] {
  return tables.flatMap(({ backend, family, ...table }) => {
    const podCidr = podCidrs.find((cidr) => familyOf(cidr) === family);
    const localCidrs = [...table.localCidrs].filter((cidr) => podCidr && !contains(rangeOf(cidr), rangeOf(podCidr)));
    return podCidr && localCidrs.length > 0 ? { backend, family, localCidrs, podCidr } : [];
  });
}

function compareTable(table: ProxyRules, { frontends, mismatches, unknown }: Comparison): void {
  const { backend, family } = table;
  const ofFamily = frontends.filter((frontend) => frontend.family === family);
  const frontendsByKey = Map.groupBy(ofFamily, ({ key }) => key);
  const siblingsOf = indexBy(ofFamily, ({ service, port }) => [`${service} ${port}`]);

  // kube-proxy writes rules for all optional frontends of a kind, or for none of them.
  const writtenKinds = new Set(
    ofFamily
      .filter(({ key, isOptional }) => isOptional && table.frontends.has(key) && frontendsByKey.get(key)?.length === 1)
      .map(({ kind }) => kind),
  );

  for (const [key, claimants] of frontendsByKey) {
    const reaches = CLIENTS.map((client) => ({ client, reach: reachOf(table, key, client) }));
    // If the frontend has no rule, any rule that ledger does not understand may be the missing one.
    const unknownRule = table.frontends.has(key)
      ? reaches.find(({ reach }) => reach.unknown)?.reach.unknown
      : table.strangers[0];
    if (unknownRule) for (const { service } of claimants) unknown.set(service, unknownRule);
    const faultsOf = (frontend: Frontend) => {
      const reachedBySiblings = once(() => {
        const siblings = siblingsOf(`${frontend.service} ${frontend.port}`);
        return new Set(
          siblings.flatMap((each) => CLIENTS.flatMap((client) => [...reachOf(table, each.key, client).endpoints])),
        );
      });
      return reaches.flatMap(({ client, reach }) => {
        const differences = differencesOf(frontend.endpoints[client], reach, frontend.isSticky, reachedBySiblings);
        return differences ? { ...differences, client } : [];
      });
    };
    // If two Services claim one external address, rules that match either of them are correct.
    const claims = unknownRule
      ? []
      : claimants.filter(({ isOptional, kind }) => !isOptional || table.frontends.has(key) || writtenKinds.has(kind));
    const faults = claims.map(faultsOf);
    if (!claims[0] || faults.some(({ length }) => length === 0)) continue;
    const byDifferences = Map.groupBy(faults[0] ?? [], ({ client, ...differences }) => JSON.stringify(differences));
    for (const [first, ...more] of byDifferences.values()) {
      if (!first) continue;
      const { client, ...differences } = first;
      const clients = [client, ...more.map((each) => each.client)];
      mismatches.push({
        backend,
        family,
        key,
        service: claims[0].service,
        frontend: claims[0],
        clients,
        ...differences,
      });
    }
  }

  for (const [key, { service }] of table.frontends) {
    const reaches = frontendsByKey.has(key) ? [] : CLIENTS.map((client) => reachOf(table, key, client));
    const leftOver = distinct(reaches.flatMap(({ endpoints }) => [...endpoints])).sort();
    const none = { missing: [], unreachable: [], wrongAffinity: [] };
    if (leftOver.length > 0)
      mismatches.push({ backend, family, key, service, clients: [...CLIENTS], ...none, leftOver });
  }
}

/** The differences from the closest valid set of endpoints. Undefined if the rules match one of the sets. */
function differencesOf(
  validSets: string[][],
  { endpoints, sticky }: Reach,
  isSticky: boolean,
  reachedBySiblings: () => Set<string>,
): Differences | undefined {
  const countDifferences = (set: string[]) =>
    set.length + endpoints.size - 2 * set.filter((each) => endpoints.has(each)).length;
  const nearest = validSets.reduce((best, set) => (countDifferences(set) < countDifferences(best) ? set : best));
  const wrongAffinity = nearest.filter((each) => endpoints.has(each) && sticky.has(each) !== isSticky).sort();
  if (countDifferences(nearest) + wrongAffinity.length === 0 && sticky.size <= endpoints.size) return undefined;
  const wanted = new Set(nearest);
  const absent = nearest.filter((each) => !endpoints.has(each)).sort();
  return {
    missing: absent.filter((each) => !reachedBySiblings().has(each)),
    unreachable: absent.filter((each) => reachedBySiblings().has(each)),
    leftOver: distinct([...endpoints, ...sticky])
      .filter((each) => !wanted.has(each))
      .sort(),
    wrongAffinity,
  };
}
