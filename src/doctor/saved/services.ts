// kube-proxy's rules, and their comparison with the Services, as a snapshot has them. No API object is among it.

import * as z from "zod/mini";
import type { Node } from "../../kube/objects.ts";
import type { ServiceCheck } from "../../services/check.ts";
import type { CidrMismatch, Mismatch } from "../../services/compare.ts";
import type { Frontend } from "../../services/expected.ts";
import { CLIENTS, type ProxyRules } from "../../services/rules.ts";
import { backend, family, mapOf, maybeInt, maybeText, shapeOf, text, textSet, texts } from "./codecs.ts";

const step = z.union([
  z.object({
    when: z.enum(["always", "sometimes", "sticky", "node"]),
    chains: z.optional(texts),
    endpoints: z.optional(texts),
  }),
  z.object({ when: z.literal("unknown"), text }),
]);

export const proxyRules = shapeOf<ProxyRules>({
  backend,
  family,
  frontends: mapOf(z.object({ chain: text, service: maybeText })),
  chains: mapOf(z.array(step)),
  localCidrs: textSet,
  missingSharedRules: texts,
  servesNodePorts: z.boolean(),
  strangers: texts,
});

const frontend = shapeOf<Frontend>({
  service: text,
  port: text,
  family,
  key: text,
  kind: z.enum(["cluster IP", "node port", "external IP", "load balancer IP"]),
  endpoints: z.object({ outside: z.array(texts), node: z.array(texts) }),
  isSticky: z.boolean(),
  isOptional: z.boolean(),
});

const mismatch = shapeOf<Mismatch>({
  backend,
  family,
  service: maybeText,
  key: text,
  frontend: z.optional(frontend),
  clients: z.array(z.enum(CLIENTS)),
  missing: texts,
  unreachable: texts,
  leftOver: texts,
  wrongAffinity: texts,
});

/** Its tables are saved once, as `proxyRules`. */
export const serviceCheck = shapeOf<Omit<ServiceCheck, "tables">>({
  node: shapeOf<Node>({ name: text, zone: maybeText, podCidrs: texts, kubeletMinor: maybeInt }),
  notApplicable: maybeText,
  frontends: z.array(frontend),
  mismatches: z.array(mismatch),
  unknown: mapOf(text),
  cidrs: z.array(shapeOf<CidrMismatch>({ backend, family, localCidrs: texts, podCidr: text })),
  missingSharedRules: z.array(z.object({ backend, family, missingSharedRules: texts })),
  changing: texts,
  confirmed: textSet,
  listingMs: z.number(),
});
