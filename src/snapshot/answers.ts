// The kernel's answers, saved for a replay. It is impossible to ask for the route of every client. But the kernel
// routes two packets the same way unless a route or an `ip rule` distinguishes them, so one answer covers all such
// packets.

import * as z from "zod/mini";
import { longestPrefixIn } from "../cni/address.ts";
import { mapOf } from "../host/schema.ts";
import { type AnyQuestion, type Kernel, kernelOf, QUESTIONS } from "../netfilter/kernel.ts";
import { type Arrival, type RouteSelectors, routeSelectorsSchema } from "../netns/routes.ts";

export interface SavedAnswers {
  selectors: RouteSelectors;
  /** By the map name in each question's `savedIn`, and then by key. An undefined answer is saved as null. */
  maps: Record<string, Map<string, unknown>>;
}

/** In the file, the maps are siblings of `selectors`. A map that an earlier release did not write is read as empty. */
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

/** A kernel that answers from the saved maps. A missing answer is asked of `fallback` and added to the maps. */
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

/** Packets get the same key if no route and no `ip rule` distinguishes them. */
function routeKeyFor(selectors: RouteSelectors): (address: string, arrival?: Arrival) => unknown[] {
  const prefixOf = longestPrefixIn(selectors.prefixes);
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
