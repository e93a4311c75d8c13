// What the verdicts are made from, as a snapshot has it.

import * as z from "zod/mini";
import type { CachedAttachment, DatedLease } from "../../cni/attachment.ts";
import type { Moment } from "../../host/boot-stamp.ts";
import type { InterfaceAddress, Link, Netns, NetnsView, ProcessScan } from "../../netns/netns.ts";
import type { RuntimeListing, Sandbox } from "../../runtimes/runtime.ts";
import { address, bootStamp, cidr, forward, mapping, placedRule, pod, recordFields } from "../../store/formats.ts";
import type { LedgerState, PastAttachment, Sighting } from "../../store/record.ts";
import { type Evidence, SOURCES } from "../../verdict/evidence.ts";
import {
  type NetworkJump,
  type Rule,
  type RuleFailure,
  type RuleGroup,
  type RuleReading,
  type SavedPorts,
  type Table,
  writerMeant,
  writerShown,
} from "../../writers/rules.ts";
import { WRITERS } from "../../writers/writers.ts";
import {
  backend,
  family,
  mapOf,
  maybeFlag,
  maybeInt,
  maybeNumber,
  maybeText,
  readingOf,
  shapeOf,
  text,
  texts,
  withheld,
} from "./codecs.ts";
import { savedConflist } from "./conflist.ts";

const ruleShape = {
  ...placedRule().shape,
  role: z.enum(["jump", "dnat", "helper"]),
  address: z.optional(address()),
  forward: z.optional(forward()),
  ports: z.optional(texts),
  conditions: maybeText,
  isCutOff: maybeFlag,
};
const rule = shapeOf<Rule>({ ...ruleShape, via: z.optional(z.object(ruleShape)) });
const writer = z.codec(maybeText, z.enum(WRITERS.map(({ name }) => name)), {
  decode: writerMeant,
  encode: writerShown,
});

const group = shapeOf<RuleGroup>({
  writer,
  backend,
  family,
  purpose: z.enum(["hostport", "masquerade"]),
  chain: maybeText,
  fingerprint: maybeText,
  id: maybeText,
  network: maybeText,
  salts: z.optional(texts),
  target: z.optional(address()),
  isShared: maybeFlag,
  idPrefix: maybeText,
  rules: z.array(rule),
  doubts: texts,
});

const table = shapeOf<Table>({
  writer,
  backend,
  family,
  groups: z.array(group),
  missingSharedRules: texts,
  foreign: texts,
  unclear: mapOf(text),
  isIncompatible: maybeFlag,
  networkJumps: z.optional(
    z.array(
      shapeOf<NetworkJump>({ ...placedRule().shape, id: maybeText, network: maybeText, leadsTo: z.array(z.int()) }),
    ),
  ),
  shared: z.record(text, texts),
});

export const ruleReading = shapeOf<RuleReading>({
  tables: z.array(table),
  failures: z.array(shapeOf<RuleFailure>({ backend: z.optional(backend), family: z.optional(family), why: text })),
});

const recordFile = z.discriminatedUnion("state", [
  z.object({ state: z.literal("good"), path: text, text: withheld, record: z.object(recordFields()) }),
  z.object({ state: z.literal("corrupt"), path: text, text: withheld, why: text }),
  z.object({ state: z.literal("sealed"), path: text, why: text }),
]);

const ledger = shapeOf<LedgerState>({
  files: z.array(recordFile),
  holds: texts,
  forced: texts,
  sightings: z.array(shapeOf<Sighting>({ id: text, socket: text, uptime: z.number(), answeredBy: maybeNumber })),
});

const link = shapeOf<Link>({
  name: text,
  index: z.int(),
  kind: maybeText,
  isUp: maybeFlag,
  master: maybeInt,
  peerNetnsId: maybeInt,
});

const addresses = z.array(
  shapeOf<InterfaceAddress>({
    address: address(),
    prefixLength: z.int().check(z.minimum(0), z.maximum(128)),
    linkIndex: z.int(),
    assignedAt: z.number(),
  }),
);

const namespaces = z.array(
  shapeOf<Netns>({
    inode: maybeInt,
    pids: z.array(z.int()),
    mounts: texts,
    hostLinks: z.array(link),
    addresses,
    kinds: texts,
    cookie: maybeText,
    births: texts,
    bornAt: maybeNumber,
    containerId: maybeText,
    unreadable: maybeText,
  }),
);

const view = shapeOf<NetnsView>({
  namespaces,
  hostAddresses: addresses,
  runningAdds: z.array(z.object({ id: text, inode: maybeInt })),
  pidNamespace: text,
  isNodeContainer: z.boolean(),
  blindSpot: maybeText,
});

const lease = shapeOf<DatedLease>({
  network: text,
  address: address(),
  id: text,
  ifname: maybeText,
  dir: maybeText,
  writtenMs: z.number(),
  isAhead: maybeFlag,
});

export const cachedAttachment = shapeOf<CachedAttachment>({
  id: text,
  ifname: text,
  network: text,
  pod: pod(),
  criSandbox: z.boolean(),
  cidrs: z.array(cidr()),
  hostLink: maybeText,
  sandboxPath: maybeText,
  mappings: z.array(mapping()),
  askedFor: z.optional(z.array(mapping())),
  conflist: z.optional(savedConflist),
  writtenMs: z.number(),
});

const publication = shapeOf<SavedPorts>({
  writer,
  id: text,
  network: maybeText,
  addresses: z.array(address()),
  mappings: z.array(mapping()),
  writtenMs: z.number(),
  file: z.optional(z.object({ path: text, text: withheld, lock: text })),
});

const sandbox = shapeOf<Sandbox>({
  id: text,
  state: z.enum(["running", "stopped", "changing"]),
  stateName: text,
  pod: pod(),
  criSandbox: z.boolean(),
  networkMode: maybeText,
  createdMs: maybeNumber,
});

const runtimeAnswer = z.union([
  shapeOf<RuntimeListing>({
    outcome: z.literal("listed"),
    socket: text,
    runtime: text,
    protocol: text,
    sandboxes: z.array(sandbox),
    uptime: z.number(),
    daemon: recordFields().caller,
  }),
  z.object({ outcome: z.literal("failed"), socket: text, runtime: text, why: text }),
  z.object({ outcome: z.literal("ignored"), socket: text, runtime: text, why: text }),
]);

export const savedEvidence = shapeOf<Evidence>({
  now: shapeOf<Moment>({ ...bootStamp(), time: text }),
  graceSeconds: z.number(),
  // A command serves no call.
  calls: z.array(z.never()),
  order: z.array(z.enum(SOURCES)),
  rules: ruleReading,
  ledger: readingOf(ledger),
  links: readingOf(z.array(link)),
  processes: readingOf(shapeOf<ProcessScan>({ namespaces, hostPids: z.array(z.int()), blindSpot: maybeText })),
  namespaces: readingOf(view),
  leases: readingOf(z.array(lease)),
  cache: readingOf(z.array(cachedAttachment)),
  publications: readingOf(z.array(publication)),
  journal: readingOf(z.array(shapeOf<PastAttachment>({ id: text, network: text, pod: pod(), time: text }))),
  runtimes: readingOf(z.array(runtimeAnswer)),
});
