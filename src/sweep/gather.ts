import { distinct } from "../host/collections.ts";
import { attemptAsync, okValue } from "../host/failure.ts";
import { goodRecords } from "../store/record.ts";
import { netnsToIdentify } from "../verdict/claims.ts";
import type { Evidence, Source, Sources } from "../verdict/evidence.ts";
import { factsOf } from "../verdict/facts.ts";
import { type Inquiry, nextStep, type Survey } from "../verdict/inquiry.ts";
import { fingerprintsToRecall } from "../verdict/owners.ts";
import type { ListScope } from "../writers/driver.ts";
import { writerOf } from "../writers/writers.ts";
import type { Env } from "./env.ts";

/** Reads the rules and then whatever else the verdicts need, and changes nothing. */
export async function survey(env: Env, scope: ListScope, inquiry: Inquiry): Promise<Survey> {
  const now = env.dataplane.now();
  return gather(env, inquiry, { now, rules: await env.dataplane.readRules(scope) });
}

/** As commands look at a node: every witness on every owner. */
export const surveyNode = (env: Env, depth: ListScope["depth"]): Promise<Survey> =>
  survey(env, { depth }, { thorough: true, withLeases: true });

/** Takes readings until the judge asks for no more. */
export async function gather(
  env: Env,
  inquiry: Inquiry,
  known: Pick<Evidence, "rules"> & Partial<Evidence>,
): Promise<Survey> {
  const { graceSeconds } = env.settings;
  let evidence: Evidence = {
    now: env.dataplane.now(),
    graceSeconds,
    calls: inquiry.calls?.() ?? [],
    order: [],
    ...known,
  };
  for (;;) {
    const step = nextStep(evidence, inquiry);
    if (!("read" in step)) return step;
    for (const source of step.read) {
      const reading = await attemptAsync<unknown>(() => READERS[source](env, evidence, inquiry));
      evidence = { ...evidence, order: [...evidence.order, source], [source]: reading };
    }
  }
}

type Reader<Value> = (env: Env, evidence: Evidence, inquiry: Inquiry) => Value | Promise<Value>;

const READERS: { [Name in Source]: Reader<Sources[Name]> } = {
  ledger({ store }, { now }) {
    const listed = store.listed.read("current");
    const sightings = listed?.boot === now.boot ? listed.sightings : [];
    const overrides = store.overrides.keys().map((key) => ({ key, ...store.overrides.read(key) }));
    const holds = overrides.flatMap(({ key, forced }) => (forced ? [] : key));
    // A container that runs after a reboot has had an ADD since, whether or not we recorded it.
    const forced = overrides.flatMap(({ key, forced, boot }) => (forced && boot === now.boot ? key : []));
    return { files: store.readRecords(), holds, forced, sightings };
  },
  links: ({ dataplane }) => dataplane.readLinks(),
  processes: ({ dataplane }) => dataplane.scanProcesses(),
  async namespaces({ dataplane }, evidence) {
    const links = okValue(evidence.links);
    const scan = okValue(evidence.processes);
    if (!links || !scan) throw new Error("they are found by their links and processes");
    const view = await dataplane.readNamespaces(links, scan, netnsToIdentify(factsOf(evidence)));
    for (const { containerOf } of distinct(evidence.rules.tables.map(writerOf)))
      for (const netns of containerOf ? view.namespaces : []) netns.containerId ??= await containerOf?.(netns.pids[0]);
    return view;
  },
  leases: ({ dataplane }) => dataplane.readLeases(),
  cache({ dataplane }, evidence, { removals = [] }) {
    const records = goodRecords(okValue(evidence.ledger)?.files ?? []);
    const leases = okValue(evidence.leases) ?? [];
    const groups = evidence.rules.tables.flatMap((table) => table.groups);
    return dataplane.readCache(
      [groups, records, leases, evidence.calls, removals].flat().flatMap(({ id }) => id ?? []),
    );
  },
  publications({ dataplane }, evidence) {
    const { records, leases, cache, listings } = factsOf(evidence);
    const listed = listings.flatMap(({ sandboxes }) => sandboxes);
    return dataplane.readSavedPorts([records, leases, cache, listed].flat().map(({ id }) => id));
  },
  journal({ store }, evidence) {
    const wanted = new Set(fingerprintsToRecall(factsOf(evidence)));
    const entries = wanted.size > 0 ? [...store.readJournal({ chains: wanted })] : [];
    return entries.flatMap(({ id, network, pod, time }) => (id && network ? { id, network, pod, time } : []));
  },
  runtimes: ({ dataplane }) => dataplane.askRuntimes(),
};
