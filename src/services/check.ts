// Checks kube-proxy's rules against the Services. The rules always lag the objects a little, so a mismatch counts only if
// a second reading, after kube-proxy has had its turn, shows the very same one beside the very same objects.

import * as z from "zod/mini";
import { deadlineIn } from "../host/clock.ts";
import { distinct, indexBy } from "../host/collections.ts";
import { programsOn } from "../host/programs.ts";
import { type Infer, maybeInt, maybeText, textSet, texts } from "../host/schema.ts";
import type { Api } from "../kube/api.ts";
import { readAgain } from "../kube/list.ts";
import { type ClusterState, objectKey, serviceKeyOf } from "../kube/objects.ts";
import { readLink } from "../netns/links.ts";
import { cidrMismatchSchema, compare, compareCidrs, comparisonSchema, type Mismatch } from "./compare.ts";
import { type ProxyQuirks, quirksOf } from "./expected.ts";
import { askProxy, awaitSync } from "./proxy-status.ts";
import { readProxyRules } from "./read-rules.ts";
import { IPVS_LINK, type ProxyRules, proxyRulesSchema, proxyTableSchema } from "./rules.ts";

/** kube-proxy syncs at most once a second by default, and a sync takes about as long as a few listings. */
const LEAST_WAIT_MS = 5000;
const LISTINGS_PER_SYNC = 3;
const MOST_READINGS = 3;
const LONGEST_LISTING_MS = 120_000;

export const serviceCheckSchema = () =>
  z.object({
    ...comparisonSchema().shape,
    node: z.object({ name: z.string(), zone: maybeText(), podCidrs: texts(), kubeletMinor: maybeInt() }),
    /** Why this node's Services are not in rules that we can check. */
    notApplicable: maybeText(),
    tables: z.array(proxyRulesSchema()),
    cidrs: z.array(cidrMismatchSchema()),
    missingSharedRules: z.array(z.extend(proxyTableSchema(), { missingSharedRules: texts() })),
    /** Services that did not match, and changed between every two readings. */
    changing: texts(),
    /** What has outlasted a second reading. Given to the next check, it spares that another. */
    confirmed: textSet(),
    listingMs: z.number(),
  });
export type ServiceCheck = Infer<typeof serviceCheckSchema>;

interface ClusterAccess {
  api: Api;
  /** Where iptables and nft are. */
  path: string[];
  readState(): Promise<ClusterState>;
  /** It gives a copy that a watch keeps, which costs no request but may be behind. */
  isCopy?: boolean;
}

interface CheckOptions {
  confirmed?: Set<string>;
  /** Picks the mismatches that are worth a second reading. The others are left out. */
  only?(mismatch: Mismatch): boolean;
}

/** Throws if the API or the rules cannot be read. */
export async function checkServices(sources: ClusterAccess, options: CheckOptions = {}): Promise<ServiceCheck> {
  const { api, path, readState, isCopy } = sources;
  let listingMs = 0;
  async function list() {
    const started = performance.now();
    const tables = await readProxyRules(programsOn(path, deadlineIn(LONGEST_LISTING_MS)));
    listingMs = performance.now() - started;
    return tables;
  }
  const [firstState, firstTables, proxy] = await Promise.all([readState(), list(), askProxy()]);
  const notApplicable = whyNotApplicable(firstTables, proxy !== undefined);
  const look = (state: ClusterState, tables: ProxyRules[]) =>
    readingOf(state, notApplicable ? [] : tables, quirksOf(state.node, proxy), options);

  let reading = look(firstState, firstTables);
  const confirmed = new Set(options.confirmed);
  let suspects = reading.faults.filter(({ print }) => !confirmed.has(print));
  for (let readings = 1; suspects.length > 0 && readings < MOST_READINGS; readings++) {
    await awaitSync(Math.max(LEAST_WAIT_MS, LISTINGS_PER_SYNC * listingMs));
    const prints = new Set(suspects.map(({ print }) => print));
    const subjects = new Set(suspects.map(({ subject }) => subject));
    // The objects come second, so that they were the same all through both listings.
    const tables = await list();
    const state = isCopy ? await readState() : reading.state;
    // On a busy cluster every check meets changes under way, and the copy settles those without asking the server.
    const open = isCopy ? look(state, tables).faults.filter(({ print }) => prints.has(print)) : suspects;
    const services = distinct(open.map(({ subject }) => subject)).filter((subject) => subject !== WHOLE_TABLE);
    reading = look(open.length > 0 ? await readAgain(api, state, services) : state, tables);
    for (const { print } of reading.faults) if (prints.has(print)) confirmed.add(print);
    // The other Services matched before, and what they show now is a later change.
    suspects = reading.faults.filter(({ subject, print }) => subjects.has(subject) && !confirmed.has(print));
  }

  const lasting = reading.faults.filter(({ print }) => confirmed.has(print));
  const lastingFaults = new Set(lasting.map(({ fault }) => fault));
  const isLasting = (fault: object) => lastingFaults.has(fault);
  const { comparison, tables, cidrs, missingSharedRules, state } = reading;
  return {
    ...comparison,
    node: state.node,
    notApplicable,
    tables,
    listingMs,
    mismatches: comparison.mismatches.filter(isLasting),
    cidrs: cidrs.filter(isLasting),
    missingSharedRules: missingSharedRules.filter(isLasting),
    changing: distinct(suspects.map(({ subject }) => subject)),
    confirmed: new Set(lasting.map(({ print }) => print)),
  };
}

const WHOLE_TABLE = "the shared rules";

/** Each fault has a `print`, which stays the same for as long as it and the objects behind it do. */
function readingOf(state: ClusterState, tables: ProxyRules[], quirks: ProxyQuirks, { only }: CheckOptions) {
  const comparison = compare(state, tables, quirks);
  const cidrs = only ? [] : compareCidrs(state.node, tables);
  const missingSharedRules = tables.flatMap(({ backend, family, missingSharedRules }) =>
    missingSharedRules.length > 0 ? { backend, family, missingSharedRules } : [],
  );
  const services = indexBy(state.services, (each) => [objectKey(each)]);
  const slices = indexBy(state.slices, (each) => [serviceKeyOf(each)]);
  const versionsOf = (key?: string) =>
    [...services(key), ...slices(key)].map(({ metadata }) => `${metadata.name}@${metadata.resourceVersion}`).sort();
  const faults: { fault: object; subject: string; print: string }[] = [
    ...comparison.mismatches.filter(only ?? Boolean).map((fault) => ({
      fault,
      subject: fault.service ?? fault.key,
      print: JSON.stringify([{ ...fault, frontend: undefined }, versionsOf(fault.service)]),
    })),
    ...[...cidrs, ...missingSharedRules].map((fault) => ({
      fault,
      subject: WHOLE_TABLE,
      print: JSON.stringify(fault),
    })),
  ];
  return { state, tables, comparison, cidrs, missingSharedRules, faults };
}

/** Throws where kube-proxy runs and has no rules. */
function whyNotApplicable(tables: ProxyRules[], isRunning: boolean): string | undefined {
  if (readLink(IPVS_LINK)) return "kube-proxy is in ipvs mode, or has left its link kube-ipvs0 behind";
  if (!isRunning && readLink("cilium_host"))
    return "Cilium is here and kube-proxy does not answer, so Cilium may serve them";
  if (tables.length > 0) return undefined;
  if (isRunning) throw new Error("kube-proxy runs, but none of its rules was found");
  return "this node has no rules of kube-proxy's, as with a replacement such as Cilium";
}
