// The read-only commands' view of a node, and its implementation for a saved snapshot.

import { familyOf, isRoutable } from "../cni/address.ts";
import { once } from "../host/collections.ts";
import { attemptAsync, okValue, type Reading, succeeded, unwrap } from "../host/failure.ts";
import type { Destination, FlowCount } from "../netfilter/conntrack.ts";
import { SILENT_KERNEL } from "../netfilter/kernel.ts";
import type { ServiceCheck } from "../services/check.ts";
import type { Mismatch } from "../services/compare.ts";
import { type ProxyRules, parseFrontendKey } from "../services/rules.ts";
import type { JournalEntry } from "../store/formats.ts";
import type { JournalFilter } from "../store/journal.ts";
import { type Netfilter, rulesetOf } from "../trace/listed.ts";
import type { TraceRequest } from "../trace/requests.ts";
import type { Evidence } from "../verdict/evidence.ts";
import { type Survey, surveyOf } from "../verdict/survey.ts";
import { savedKernel } from "./answers.ts";
import type { SavedNode } from "./format.ts";
import type { Fragment } from "./paste/claims.ts";
import type { Snapshot } from "./sources.ts";
import { findTakenEgress, followAll, type TracedPort, type TracedRequest, takeTraces } from "./traces.ts";

/** Everything that `list`, `doctor` and `explain` know about a node: live, saved, or known from pasted rules. */
export interface NodeReader {
  /** The node's name. Undefined for pasted rules. */
  name?: string;
  survey(): Promise<Survey>;
  snapshot(survey: Survey): Promise<Snapshot>;
  /** Reads only the named sources, and takes the given paths in place of those to all ports. */
  partialSnapshot?(survey: Survey, paths: TracedPort[], sources: string[]): Promise<Snapshot>;
  follow(survey: Survey, requests: TraceRequest[], from?: string): Promise<TracedRequest[]>;
  /** `only` selects the mismatches to confirm with a second reading. */
  services(only?: (mismatch: Mismatch) => boolean): Promise<Reading<ServiceCheck>>;
  proxyRules(): Promise<ProxyRules[]>;
  flows(destinations: Destination[]): FlowCount[];
  /** May return more entries than the filter selects. Undefined if the node has no journal. */
  journal?(only?: JournalFilter): IteratorObject<JournalEntry>;
  /** For pasted rules that cannot be followed as they are. */
  fragment?: Fragment;
}

/** Verdicts, checks and paths are all computed again, by the same code as on a live node. */
export function replay(saved: SavedNode): NodeReader {
  const { evidence, sources, services } = saved;
  const netfilter = once((): Netfilter => {
    const { rules, answers } = unwrap(saved.netfilter);
    const kernel = savedKernel(answers, SILENT_KERNEL);
    return {
      kernel,
      ruleset: rulesetOf(rules, kernel),
      settle: async (items, compute) => items.map(compute),
    };
  });
  const proxyRules = async () => unwrap(saved.proxyRules);
  const isLocal = (address: string) =>
    !isRoutable(address) || okValue(evidence.namespaces)?.hostAddresses.some((own) => own.address === address);
  return {
    name: saved.node,
    survey: async () => surveyOf(withSharedLinks(evidence)),
    snapshot: async (survey) => ({ survey, ...sources, ...(await takeTraces(survey, netfilter, proxyRules)) }),
    partialSnapshot: async (survey, paths) => ({
      survey,
      ...sources,
      paths: succeeded(paths),
      takenEgress: await attemptAsync(() => findTakenEgress(survey, netfilter)),
    }),
    follow: (survey, requests, from) => followAll(survey, netfilter, requests, from),
    async services() {
      if (!services?.ok) return services;
      return succeeded({ ...services.value, tables: services.value.notApplicable ? [] : await proxyRules() });
    },
    proxyRules,
    flows: (destinations) =>
      unwrap(saved.flows).filter(({ to }) => {
        const { protocol, port, address = "" } = parseFrontendKey(to);
        return destinations.some(
          (wanted) =>
            wanted.port === port &&
            wanted.protocol === protocol &&
            wanted.family === familyOf(address) &&
            (wanted.address ? wanted.address === address : isLocal(address)),
        );
      }),
    journal: () => unwrap(saved.journal).values(),
  };
}

/** The verdict code compares a namespace's links with the node's by object identity, which JSON does not preserve. */
function withSharedLinks(evidence: Evidence): Evidence {
  const links = new Map(okValue(evidence.links)?.map((link) => [link.index, link]));
  for (const netns of okValue(evidence.namespaces)?.namespaces ?? [])
    netns.hostLinks = netns.hostLinks.map((link) => links.get(link.index) ?? link);
  return evidence;
}
