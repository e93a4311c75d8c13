// kube-proxy's rules of either mode, reduced to where they send a new connection.

import * as z from "zod/mini";
import { type Family, familySchema, joinHostPort } from "../cni/address.ts";
import { PROTOCOL_NUMBERS } from "../cni/ports.ts";
import { type Infer, mapOf, maybeText, textSet, texts } from "../host/schema.ts";
import { type Backend, backendSchema } from "../store/record.ts";

/** A connection comes from outside the node, or from the node itself. */
export const CLIENTS = ["outside", "node"] as const;
export type Client = (typeof CLIENTS)[number];

/** In ipvs mode, this link holds the address of every Service. */
export const IPVS_LINK = "kube-ipvs0";

/** Protocol names by number. Without /etc/protocols, a listing shows the numbers. */
const PROTOCOLS = new Map(Object.entries(PROTOCOL_NUMBERS).map(([name, number]) => [String(number), name]));

/** kube-proxy's chains nest at most five deep. */
const MAX_DEPTH = 8;

const proxyStepSchema = () =>
  z.union([
    z.object({
      /**
       * Which connections take this step. `sometimes`: chosen at random or by source range. `sticky`: those of a
       * returning client. `node`: those from the node itself.
       */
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
    /** For each frontend key: its first chain, and the Service named in the rule's comment or the chain's name. */
    frontends: mapOf(z.object({ chain: z.string(), service: maybeText() })),
    chains: mapOf(z.array(proxyStepSchema())),
    /** The ranges that kube-proxy treats as pod addresses. */
    localCidrs: textSet(),
    /** The jumps that every Service needs and that are missing. */
    missingSharedRules: texts(),
    /** In iptables mode, kube-proxy omits the jump to KUBE-NODEPORTS if no address of the node should serve them. */
    servesNodePorts: z.boolean(),
    /** Rules that ledger does not understand, in the chains and maps that select a frontend. */
    strangers: texts(),
  });
export type ProxyRules = Infer<typeof proxyRulesSchema>;

export interface Reach {
  endpoints: Set<string>;
  /** The endpoints to which an affinity rule leads. */
  sticky: Set<string>;
  /** A rule on the path that ledger does not understand. */
  unknown?: string;
}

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

/** Such as `10.96.1.1:80/tcp`, or `30080/tcp` for a node port, which has no address. */
export const frontendKey = (protocol: string, port: number, address?: string): string =>
  `${address ? joinHostPort(address, port) : port}/${PROTOCOLS.get(protocol) ?? protocol}`;

export function parseFrontendKey(key: string): { protocol: string; port: number; address?: string } {
  const [, address, port, protocol = ""] = /^(?:\[?(.+?)\]?:)?(\d+)\/(\w+)$/.exec(key) ?? [];
  return { protocol, port: Number(port), address };
}

/** The endpoints that a new connection to this frontend can reach. */
export function reachOf({ frontends, chains }: ProxyRules, key: string, client: Client): Reach {
  const reach: Reach = { endpoints: new Set(), sticky: new Set() };
  /** Returns true if no connection that enters the chain returns from it. */
  function walk(chain: string, found: Set<string>, depth: number): boolean {
    if (depth > MAX_DEPTH) {
      reach.unknown ??= `the jumps to ${chain}`;
      return false;
    }
    for (const step of chains.get(chain) ?? []) {
      if (step.when === "unknown") reach.unknown ??= step.text;
      if (step.when === "unknown" || (step.when === "node" && client !== "node")) continue;
      const into = step.when === "sticky" ? reach.sticky : found;
      for (const endpoint of step.endpoints ?? []) into.add(endpoint);
      const neverReturns = (step.chains ?? []).map((next) => walk(next, into, depth + 1)).every(Boolean);
      if (neverReturns && (step.when === "always" || step.when === "node")) return true;
    }
    return false;
  }
  const first = frontends.get(key)?.chain;
  if (first) walk(first, reach.endpoints, 0);
  return reach;
}
