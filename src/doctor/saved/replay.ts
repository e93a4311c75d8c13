// A saved node. Verdicts, checks and paths are all worked out anew, by the code that does so on a live one.

import { familyOf, isRoutable } from "../../cni/address.ts";
import { once } from "../../host/collections.ts";
import { okValue, succeeded, unwrap } from "../../host/failure.ts";
import { parseFrontendKey } from "../../services/rules.ts";
import { type Netfilter, SILENT_KERNEL } from "../../trace/kernel.ts";
import { rulesetOf } from "../../trace/listed.ts";
import type { Evidence } from "../../verdict/evidence.ts";
import { surveyOf } from "../../verdict/inquiry.ts";
import type { NodeReader } from "../node-reader.ts";
import { followAll, takeTraces } from "../traces.ts";
import { remembering } from "./answers.ts";
import type { SavedNode } from "./format.ts";

export function replay(saved: SavedNode): NodeReader {
  const { evidence, sources, services } = saved;
  const netfilter = once((): Netfilter => {
    const { rules, answers } = unwrap(saved.netfilter);
    const kernel = remembering(answers, SILENT_KERNEL);
    return {
      kernel,
      ruleset: rulesetOf(rules, kernel.isInIpset),
      settle: async (items, compute) => items.map(compute),
    };
  });
  const proxyRules = async () => unwrap(saved.proxyRules);
  const isLocal = (address: string) =>
    !isRoutable(address) || okValue(evidence.namespaces)?.hostAddresses.some((own) => own.address === address);
  return {
    survey: async () => surveyOf(withSharedLinks(evidence)),
    snapshot: async (survey) => ({ survey, ...sources, ...(await takeTraces(survey, netfilter, proxyRules)) }),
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

/** The verdicts know a namespace's link for one of the node's by identity, which JSON does not keep. */
function withSharedLinks(evidence: Evidence): Evidence {
  const links = new Map(okValue(evidence.links)?.map((link) => [link.index, link]));
  for (const netns of okValue(evidence.namespaces)?.namespaces ?? [])
    netns.hostLinks = netns.hostLinks.map((link) => links.get(link.index) ?? link);
  return evidence;
}
