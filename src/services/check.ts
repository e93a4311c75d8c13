// Checks kube-proxy's rules against the Services. The rules always lag a little behind the API objects. So a mismatch
// counts only if a second reading, after kube-proxy has had time to sync, shows the same mismatch with unchanged
// objects.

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
const MIN_WAIT_MS = 5000;
const LISTINGS_PER_SYNC = 3;
const MAX_READINGS = 3;
const LISTING_TIMEOUT_MS = 120_000;

/** The subject of a fault that belongs to no single Service. */
const WHOLE_TABLE = "the shared rules";

export const serviceCheckSchema = () =>
  z.object({
    ...comparisonSchema().shape,
    node: z.object({ name: z.string(), zone: maybeText(), podCidrs: texts(), kubeletMinor: maybeInt() }),
    /** Why this node's Services cannot be checked, such as kube-proxy's ipvs mode. */
    notApplicable: maybeText(),
    tables: z.array(proxyRulesSchema()),
    cidrs: z.array(cidrMismatchSchema()),
    missingSharedRules: z.array(z.extend(proxyTableSchema(), { missingSharedRules: texts() })),
    /** Services that did not match, but changed between readings, so that no mismatch could be confirmed. */
    changing: texts(),
    /**
     * The fingerprints of the confirmed faults. A later check that is given them need not confirm those faults again.
     */
    confirmed: textSet(),
    listingMs: z.number(),
  });
export type ServiceCheck = Infer<typeof serviceCheckSchema>;

interface ClusterAccess {
  api: Api;
  /** The directories in which to look for iptables and nft. */
  path: string[];
  readState(): Promise<ClusterState>;
  /** `readState` returns a local copy that a watch keeps up to date. It costs no request, but may be behind. */
  isMirrored?: boolean;
}

interface CheckOptions {
  confirmed?: Set<string>;
  /** Selects the mismatches to confirm. The others are left out of the result. */
  only?(mismatch: Mismatch): boolean;
}

/** Throws if the API or the rules cannot be read. */
export async function checkServices(access: ClusterAccess, options: CheckOptions = {}): Promise<ServiceCheck> {
  const { api, path, readState, isMirrored } = access;
  let listingMs = 0;
  async function listRules() {
    const started = performance.now();
    const tables = await readProxyRules(programsOn(path, deadlineIn(LISTING_TIMEOUT_MS)));
    listingMs = performance.now() - started;
    return tables;
  }
  const [firstState, firstTables, proxy] = await Promise.all([readState(), listRules(), askProxy()]);
  const notApplicable = whyNotApplicable(firstTables, proxy !== undefined);
  const compareReading = (state: ClusterState, tables: ProxyRules[]) =>
    readingOf(state, notApplicable ? [] : tables, quirksOf(state.node, proxy), options);

  let reading = compareReading(firstState, firstTables);
  const confirmed = new Set(options.confirmed);
  let suspects = reading.faults.filter(({ fingerprint }) => !confirmed.has(fingerprint));
  for (let readings = 1; suspects.length > 0 && readings < MAX_READINGS; readings++) {
    await awaitSync(Math.max(MIN_WAIT_MS, LISTINGS_PER_SYNC * listingMs));
    const fingerprints = new Set(suspects.map(({ fingerprint }) => fingerprint));
    const subjects = new Set(suspects.map(({ subject }) => subject));
    // Read the objects after the rules. If they are unchanged, they were the same during both listings.
    const tables = await listRules();
    const state = isMirrored ? await readState() : reading.state;
    // On a busy cluster every check sees changes in progress. The local copy rules those out without an API request.
    const remaining = isMirrored
      ? compareReading(state, tables).faults.filter(({ fingerprint }) => fingerprints.has(fingerprint))
      : suspects;
    const services = distinct(remaining.map(({ subject }) => subject)).filter((subject) => subject !== WHOLE_TABLE);
    reading = compareReading(remaining.length > 0 ? await readAgain(api, state, services) : state, tables);
    for (const { fingerprint } of reading.faults) if (fingerprints.has(fingerprint)) confirmed.add(fingerprint);
    // Ignore the other Services: they matched in the earlier reading, so a mismatch there is a newer change.
    suspects = reading.faults.filter(
      ({ subject, fingerprint }) => subjects.has(subject) && !confirmed.has(fingerprint),
    );
  }

  const confirmedFaults = reading.faults.filter(({ fingerprint }) => confirmed.has(fingerprint));
  const toReport = new Set(confirmedFaults.map(({ fault }) => fault));
  const isConfirmed = (fault: object) => toReport.has(fault);
  const { comparison, tables, cidrs, missingSharedRules, state } = reading;
  return {
    ...comparison,
    node: state.node,
    notApplicable,
    tables,
    listingMs,
    mismatches: comparison.mismatches.filter(isConfirmed),
    cidrs: cidrs.filter(isConfirmed),
    missingSharedRules: missingSharedRules.filter(isConfirmed),
    changing: distinct(suspects.map(({ subject }) => subject)),
    confirmed: new Set(confirmedFaults.map(({ fingerprint }) => fingerprint)),
  };
}

/** Each fault has a fingerprint, which stays the same while the fault and its API objects are unchanged. */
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
  const faults: { fault: object; subject: string; fingerprint: string }[] = [
    ...comparison.mismatches.filter(only ?? Boolean).map((fault) => ({
      fault,
      subject: fault.service ?? fault.key,
      fingerprint: JSON.stringify([{ ...fault, frontend: undefined }, versionsOf(fault.service)]),
    })),
    ...[...cidrs, ...missingSharedRules].map((fault) => ({
      fault,
      subject: WHOLE_TABLE,
      fingerprint: JSON.stringify(fault),
    })),
  ];
  return { state, tables, comparison, cidrs, missingSharedRules, faults };
}

/** Throws if kube-proxy runs but has no rules. */
function whyNotApplicable(tables: ProxyRules[], isRunning: boolean): string | undefined {
  if (readLink(IPVS_LINK)) return "kube-proxy is in ipvs mode, or has left its link kube-ipvs0 behind";
  if (!isRunning && readLink("cilium_host"))
    return "Cilium runs on this node and kube-proxy does not answer, so Cilium may serve them";
  if (tables.length > 0) return undefined;
  if (isRunning) throw new Error("kube-proxy runs, but none of its rules was found");
  return "this node has no rules of kube-proxy's, as with a replacement such as Cilium";
}
