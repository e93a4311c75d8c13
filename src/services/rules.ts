// kube-proxy's rules of either mode, reduced to where they send a new connection.

import * as z from "zod/mini";
import { type Family, familySchema, joinHostPort } from "../cni/address.ts";
import { PROTOCOL_NUMBERS } from "../cni/ports.ts";
import { type Infer, mapOf, maybeText, textSet, texts } from "../host/schema.ts";
import { type Backend, backendSchema } from "../store/record.ts";

/** A connection comes from outside the node, or from the node itself. */
export const CLIENTS = ["outside", "node"] as const;
export type Client = (typeof CLIENTS)[number];

/** In ipvs mode it holds the address of every Service. */
export const IPVS_LINK = "kube-ipvs0";

const proxyStepSchema = () =>
  z.union([
    z.object({
      /** `sometimes`: by chance or by source range. `sticky`: for a client that was there before. `node`: for the node's own. */
      when: z.enum(["always", "sometimes", "sticky", "node"]),
      chains: z.optional(texts()),
      /** As `address:port`. */
      endpoints: z.optional(texts()),
    }),
    z.object({ when: z.literal("unknown"), text: z.string() }),
  ]);
export type ProxyStep = Infer<typeof proxyStepSchema>;

export const proxyTableSchema = () => z.object({ backend: backendSchema(), family: familySchema() });
export type ProxyTable = Infer<typeof proxyTableSchema>;

export const proxyRulesSchema = () =>
  z.object({
    ...proxyTableSchema().shape,
    /** By frontend, the first chain, and the Service that its comment or name gives. */
    frontends: mapOf(z.object({ chain: z.string(), service: maybeText() })),
    chains: mapOf(z.array(proxyStepSchema())),
    /** The ranges that it takes for the pods'. */
    localCidrs: textSet(),
    /** The jumps that every Service needs and that are missing. */
    missingSharedRules: texts(),
    /** In iptables mode the jump to them is left out where no address of the node is meant to have any. */
    servesNodePorts: z.boolean(),
    /** Rules ahead of the frontends that we do not understand. */
    strangers: texts(),
  });
export type ProxyRules = Infer<typeof proxyRulesSchema>;

export const emptyRules = (backend: Backend, family: Family): ProxyRules => ({
  backend,
  family,
  frontends: new Map(),
  chains: new Map(),
  localCidrs: new Set(),
  missingSharedRules: [],
  servesNodePorts: false,
  strangers: [],
});

export function append({ chains }: ProxyRules, chain: string, step?: ProxyStep): void {
  const steps = chains.get(chain);
  if (step && steps) steps.push(step);
  else if (step) chains.set(chain, [step]);
}

export function noteLocalCidr({ localCidrs }: ProxyRules, cidr?: string): void {
  if (cidr) localCidrs.add(cidr);
}

/** Without /etc/protocols, a listing has their numbers. */
const PROTOCOLS = new Map(Object.entries(PROTOCOL_NUMBERS).map(([name, number]) => [String(number), name]));

/** Without an address, a node port. */
export const frontendKey = (protocol: string, port: number, address?: string): string =>
  `${address ? joinHostPort(address, port) : port}/${PROTOCOLS.get(protocol) ?? protocol}`;

export function parseFrontendKey(key: string): { protocol: string; port: number; address?: string } {
  const [, address, port, protocol = ""] = /^(?:\[?(.+?)\]?:)?(\d+)\/(\w+)$/.exec(key) ?? [];
  return { protocol, port: Number(port), address };
}

export interface Reach {
  endpoints: Set<string>;
  /** Those to which an affinity rule leads. */
  sticky: Set<string>;
  /** A rule on the way that we do not understand. */
  unknown?: string;
}

/** kube-proxy's chains are five deep at most. */
const MOST_JUMPS = 8;

/** Where a new connection to this frontend can end. */
export function reachOf({ frontends, chains }: ProxyRules, key: string, client: Client): Reach {
  const reach: Reach = { endpoints: new Set(), sticky: new Set() };
  /** Returns whether the chain keeps every connection that enters it. */
  function walk(chain: string, found: Set<string>, depth: number): boolean {
    if (depth > MOST_JUMPS) reach.unknown ??= `the jumps to ${chain}`;
    for (const step of depth > MOST_JUMPS ? [] : (chains.get(chain) ?? [])) {
      if (step.when === "unknown") reach.unknown ??= step.text;
      if (step.when === "unknown" || (step.when === "node" && client !== "node")) continue;
      const into = step.when === "sticky" ? reach.sticky : found;
      for (const endpoint of step.endpoints ?? []) into.add(endpoint);
      const keepsAll = (step.chains ?? []).map((next) => walk(next, into, depth + 1)).every(Boolean);
      if (keepsAll && (step.when === "always" || step.when === "node")) return true;
    }
    return false;
  }
  const first = frontends.get(key)?.chain;
  if (first) walk(first, reach.endpoints, 0);
  return reach;
}
