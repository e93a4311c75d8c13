// The file that `ledger snapshot` writes. docs/reference/on-disk-format.md describes it, and test/fixtures/snapshots has samples.

import * as z from "zod/mini";
import { decode, describeInvalid, validate } from "../../cni/schema.ts";
import { printableJson } from "../../host/text.ts";
import { type BaseChain, HOOKS, type IptablesChain, type ListedRules, type NoChain } from "../../netfilter/chains.ts";
import type { FlowCount } from "../../netfilter/conntrack.ts";
import type { Inside } from "../../netns/listeners.ts";
import type { RouteSelectors } from "../../netns/routes.ts";
import { address, cidr, journalEntry } from "../../store/formats.ts";
import type { Answers } from "./answers.ts";
import { backend, mapOf, maybeFlag, readingOf, shapeOf, text, texts } from "./codecs.ts";
import { savedEvidence } from "./evidence.ts";
import { proxyRules, serviceCheck } from "./services.ts";
import { listeners, savedSources } from "./sources.ts";

const FORMAT = 1;

export const MOST_SNAPSHOT_MIB = 256;

const baseChain = shapeOf<BaseChain>({
  backend,
  family: text,
  table: text,
  name: text,
  hook: z.enum([...HOOKS, "device"]),
  devices: z.optional(texts),
  priority: z.int(),
  isNat: z.boolean(),
  drops: maybeFlag,
});

const listedChain = z.union([
  shapeOf<IptablesChain>({ lines: texts, drops: z.boolean(), mayHaveLostMatches: maybeFlag }),
  z.object({ rules: z.array(z.object({ text, expr: z.array(z.unknown()) })) }),
  shapeOf<NoChain>({ text, isUnread: maybeFlag }),
]);

const listedRules = shapeOf<ListedRules>({
  baseChains: z.array(baseChain),
  chains: mapOf(listedChain),
  sets: mapOf(z.nullable(z.array(z.unknown()))),
});

const answers = shapeOf<Answers>({
  selectors: shapeOf<RouteSelectors>({
    prefixes: z.array(cidr()),
    marks: z.array(z.object({ value: z.int(), mask: z.int() })),
    ports: z.array(z.object({ first: z.int(), last: z.int() })),
  }),
  routes: mapOf(z.nullable(z.int())),
  switches: mapOf(z.boolean()),
  ipsets: mapOf(z.nullable(z.boolean())),
  gateways: mapOf(z.nullable(address())),
  insides: mapOf(z.nullable(shapeOf<Inside>({ listeners, forwardsIpv4: z.boolean() }))),
});

const savedNode = z.object({
  /** Of `ledger`. */
  version: text,
  node: text,
  evidence: savedEvidence,
  sources: savedSources,
  netfilter: readingOf(z.object({ rules: listedRules, answers })),
  proxyRules: readingOf(z.array(proxyRules)),
  services: readingOf(serviceCheck),
  flows: readingOf(z.array(shapeOf<FlowCount>({ to: text, went: text, flows: z.int(), unanswered: z.int() }))),
  journal: readingOf(z.array(journalEntry)),
});

export type SavedNode = z.output<typeof savedNode>;

/** Bun's and Node's complaints about JSON go on to quote the text that they stumbled over. */
const withoutQuotes = (_key: string, value: unknown) =>
  typeof value === "string" ? value.replace(/(?<=JSON Parse error|Unexpected token).*/s, "…") : value;

export function encodeSnapshot(saved: SavedNode): string {
  const encoded = z.safeEncode(savedNode, saved);
  if (!encoded.success) throw new Error(`what was read cannot be saved: ${describeInvalid(encoded.error)}`);
  return printableJson(JSON.stringify({ ledgerSnapshot: FORMAT, ...encoded.data }, withoutQuotes));
}

export function decodeSnapshot(json: string): SavedNode {
  const file = decode(z.looseObject({ ledgerSnapshot: z.optional(z.int()), version: z.optional(z.unknown()) }), json);
  if (!file.ledgerSnapshot) throw new Error("it is not a file of `ledger snapshot`");
  if (file.ledgerSnapshot > FORMAT)
    throw new Error(`it has format ${file.ledgerSnapshot}, which needs ledger ${file.version} or later`);
  return validate(savedNode, file);
}
