// Compares one reading of the rules with one of the objects. What it finds may be a change that is under way.

import * as z from "zod/mini";
import { contains, familyOf, rangeOf } from "../cni/address.ts";
import { distinct, indexBy, once } from "../host/collections.ts";
import { type Infer, mapOf, maybeText, texts } from "../host/schema.ts";
import { type ClusterState, type Node, objectKey, serviceKeyOf } from "../kube/objects.ts";
import { type Frontend, frontendSchema, frontendsOf, type ProxyQuirks } from "./expected.ts";
import { CLIENTS, type ProxyRules, proxyTableSchema, type Reach, reachOf } from "./rules.ts";

const differencesSchema = () =>
  z.object({
    /** No rule of the Service's leads to these. */
    missing: texts(),
    /** Rules lead to these, but not from this frontend. */
    unreachable: texts(),
    leftOver: texts(),
    /** These have an affinity rule and should not, or the reverse. */
    wrongAffinity: texts(),
  });
export type Differences = Infer<typeof differencesSchema>;

const mismatchSchema = () =>
  z.object({
    ...proxyTableSchema().shape,
    ...differencesSchema().shape,
    /** Undefined for rules that name none. */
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
    /** By Service, a rule on its way that we do not understand. */
    unknown: mapOf(z.string()),
  });
type Comparison = Infer<typeof comparisonSchema>;

export function compare(state: ClusterState, tables: ProxyRules[], quirks: ProxyQuirks): Comparison {
  const slicesOf = indexBy(state.slices, (slice) => [serviceKeyOf(slice)]);
  const frontends = state.services.flatMap((service) =>
    frontendsOf(service, slicesOf(objectKey(service)), state.node, quirks),
  );
  const comparison: Comparison = { frontends, mismatches: [], unknown: new Map() };
  for (const table of tables) compareTable(table, comparison);
  return comparison;
}

function compareTable(table: ProxyRules, { frontends, mismatches, unknown }: Comparison): void {
  const { backend, family } = table;
  const ofFamily = frontends.filter((frontend) => frontend.family === family);
  const claimants = Map.groupBy(ofFamily, ({ key }) => key);
  const siblingsOf = indexBy(ofFamily, ({ service, port }) => [`${service} ${port}`]);

  // kube-proxy writes rules for all of a kind or for none.
  const written = new Set(
    ofFamily
      .filter(({ key, isOptional }) => isOptional && table.frontends.has(key) && claimants.get(key)?.length === 1)
      .map(({ kind }) => kind),
  );

  for (const [key, rivals] of claimants) {
    const reaches = CLIENTS.map((client) => ({ client, reach: reachOf(table, key, client) }));
    // Where we find no rule, one that we do not understand may be it.
    const stranger = table.frontends.has(key)
      ? reaches.find(({ reach }) => reach.unknown)?.reach.unknown
      : table.strangers[0];
    if (stranger) for (const { service } of rivals) unknown.set(service, stranger);
    const faultsOf = (frontend: Frontend) => {
      const isLedTo = once(() => {
        const siblings = siblingsOf(`${frontend.service} ${frontend.port}`);
        return new Set(
          siblings.flatMap((each) => CLIENTS.flatMap((client) => [...reachOf(table, each.key, client).endpoints])),
        );
      });
      return reaches.flatMap(({ client, reach }) => {
        const differences = differencesOf(frontend.endpoints[client], reach, frontend.isSticky, isLedTo);
        return differences ? { ...differences, client } : [];
      });
    };
    // Where two Services claim one external address, either may have it.
    const claims = stranger
      ? []
      : rivals.filter(({ isOptional, kind }) => !isOptional || table.frontends.has(key) || written.has(kind));
    const faults = claims.map(faultsOf);
    if (!claims[0] || faults.some(({ length }) => length === 0)) continue;
    const alike = Map.groupBy(faults[0] ?? [], ({ client, ...differences }) => JSON.stringify(differences));
    for (const [first, ...more] of alike.values()) {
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
    const reaches = claimants.has(key) ? [] : CLIENTS.map((client) => reachOf(table, key, client));
    const leftOver = distinct(reaches.flatMap(({ endpoints }) => [...endpoints])).sort();
    const none = { missing: [], unreachable: [], wrongAffinity: [] };
    if (leftOver.length > 0)
      mismatches.push({ backend, family, key, service, clients: [...CLIENTS], ...none, leftOver });
  }
}

/** From the nearest of the sets that would be right. Undefined if it is one of them. */
function differencesOf(
  sets: string[][],
  { endpoints, sticky }: Reach,
  isSticky: boolean,
  isLedTo: () => Set<string>,
): Differences | undefined {
  const distanceTo = (set: string[]) =>
    set.length + endpoints.size - 2 * set.filter((each) => endpoints.has(each)).length;
  const nearest = sets.reduce((best, set) => (distanceTo(set) < distanceTo(best) ? set : best));
  const wrongAffinity = nearest.filter((each) => endpoints.has(each) && sticky.has(each) !== isSticky).sort();
  if (distanceTo(nearest) + wrongAffinity.length === 0 && sticky.size <= endpoints.size) return undefined;
  const wanted = new Set(nearest);
  const absent = nearest.filter((each) => !endpoints.has(each)).sort();
  return {
    missing: absent.filter((each) => !isLedTo().has(each)),
    unreachable: absent.filter((each) => isLedTo().has(each)),
    leftOver: distinct([...endpoints, ...sticky])
      .filter((each) => !wanted.has(each))
      .sort(),
    wrongAffinity,
  };
}

export const cidrMismatchSchema = () =>
  z.object({ ...proxyTableSchema().shape, localCidrs: texts(), podCidr: z.string() });
type CidrMismatch = Infer<typeof cidrMismatchSchema>;

/** The range may be the cluster's or the Node's, and either way it must hold the Node's. A partial sync can leave two. */
export function compareCidrs({ podCidrs }: Node, tables: ProxyRules[]): CidrMismatch[] {
  return tables.flatMap(({ backend, family, ...table }) => {
    const podCidr = podCidrs.find((cidr) => familyOf(cidr) === family);
    const localCidrs = [...table.localCidrs].filter((cidr) => podCidr && !contains(rangeOf(cidr), rangeOf(podCidr)));
    return podCidr && localCidrs.length > 0 ? { backend, family, localCidrs, podCidr } : [];
  });
}
