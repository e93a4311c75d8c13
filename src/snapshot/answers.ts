// The kernel's answers, kept for a replay. A route cannot be asked for every client, but the kernel routes two packets
// alike unless a route or an `ip rule` tells them apart. So one answer stands for all that none does.

import * as z from "zod/mini";
import { familyOf, prefixLengthOf, subnetOf } from "../cni/address.ts";
import { distinct, memoized } from "../host/collections.ts";
import { mapOf } from "../host/schema.ts";
import { type AnyQuestion, type Kernel, kernelOf, QUESTIONS } from "../netfilter/kernel.ts";
import { type Arrival, type RouteSelectors, routeSelectorsSchema } from "../netns/routes.ts";

export interface SavedAnswers {
  selectors: RouteSelectors;
  /** By each question's `savedIn`, and then by key. Null stands for undefined. */
  maps: Record<string, Map<string, unknown>>;
}

/** In the file, the maps stand beside `selectors`. One that an earlier release did not have is empty. */
export function savedAnswersSchema(): z.ZodMiniType<SavedAnswers> {
  const declared: AnyQuestion[] = Object.values(QUESTIONS);
  const maps = declared.map(
    ({ savedIn: [name], schema }) => [name, z.prefault(mapOf(z.nullable(schema())), [])] as const,
  );
  const saved = z.object({ selectors: routeSelectorsSchema(), ...Object.fromEntries(maps) });
  return z.codec(saved, z.custom<SavedAnswers>(), {
    decode: ({ selectors, ...rest }) => ({ selectors, maps: rest }),
    encode: ({ selectors, maps }) => ({ selectors, ...maps }),
  });
}

export const noAnswers = (selectors: RouteSelectors): SavedAnswers => ({
  selectors,
  maps: Object.fromEntries(Object.values(QUESTIONS).map(({ savedIn: [name] }) => [name, new Map()])),
});

/** Prefixes nest, so addresses with the same longest one lie in all the same. */
export function longestPrefixIn({ prefixes }: RouteSelectors): (address: string) => string {
  const known = new Set(prefixes);
  const lengthsIn = memoized((family: string) =>
    distinct(prefixes.filter((prefix) => familyOf(prefix) === family).map(prefixLengthOf)).sort((a, b) => b - a),
  );
  return memoized((address: string) => {
    const family = familyOf(address);
    const around = lengthsIn(family).map((length) => subnetOf(`${address}/${length}`));
    return around.find((prefix) => known.has(prefix)) ?? family;
  });
}

/** Answers from the saved maps. What they lack, it asks of `fallback` and adds to them. */
export function savedKernel({ selectors, maps }: SavedAnswers, fallback: Kernel): Kernel {
  function recall<Answer>([name, prefix]: AnyQuestion["savedIn"], parts: unknown[], ask: () => Answer): Answer {
    const key = [prefix ?? [], parts].flat().join(" ").trimEnd();
    if (!maps[name]?.has(key)) maps[name]?.set(key, ask() ?? null);
    return (maps[name]?.get(key) ?? undefined) as Answer;
  }
  const valuesOf = (arg: unknown) => (arg instanceof Object ? Object.values(arg) : [arg]);
  const routeKey = routeKeyFor(selectors);
  return {
    ...kernelOf((kind, { savedIn }, args) =>
      recall(savedIn, args.flatMap(valuesOf), () => Reflect.apply(fallback[kind], fallback, args)),
    ),
    routeTo: (...args) => recall(QUESTIONS.routeTo.savedIn, routeKey(...args), () => fallback.routeTo(...args)),
  };
}

/** The key is the same for all packets that no route and no `ip rule` tells apart. */
function routeKeyFor(selectors: RouteSelectors): (address: string, arrival?: Arrival) => unknown[] {
  const prefixOf = longestPrefixIn(selectors);
  const rangesWith = (port = 0) => selectors.ports.map(({ first, last }) => Number(first <= port && port <= last));
  const selectedIn = ({ source, linkIndex, mark, protocol, sourcePort, destinationPort }: Arrival) => [
    prefixOf(source),
    linkIndex,
    protocol,
    selectors.marks.map(({ value, mask }) => Number(((mark ^ value) & mask) === 0)),
    rangesWith(sourcePort),
    rangesWith(destinationPort),
  ];
  return (address, arrival) => [prefixOf(address), ...(arrival ? selectedIn(arrival) : [])];
}
