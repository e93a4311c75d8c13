// Reads everything that `doctor`, `list` and `explain` may later need from this node. Changes nothing.

import {
  addressFrom,
  bytesOf,
  FAMILIES,
  familyOf,
  longestPrefixIn,
  prefixLengthOf,
  withoutPrefix,
} from "../cni/address.ts";
import { PROTOCOL_NUMBERS } from "../cni/ports.ts";
import { distinctBy, once } from "../host/collections.ts";
import { attemptAsync, okValue, unwrap } from "../host/failure.ts";
import type { Programs } from "../host/programs.ts";
import type { ListedRules } from "../netfilter/chains.ts";
import { type Kernel, recordingKernel } from "../netfilter/kernel.ts";
import { listTables } from "../netfilter/list-chains.ts";
import { type RouteSelectors, readRouteSelectors } from "../netns/routes.ts";
import { type ProxyRules, parseFrontendKey } from "../services/rules.ts";
import type { JournalEntry } from "../store/formats.ts";
import type { Netfilter } from "../trace/listed.ts";
import { atServiceAddresses, requestsFor, type TraceRequest } from "../trace/requests.ts";
import { nodePortsOfIpvs } from "../trace/without-rules.ts";
import { portRulesOf } from "../verdict/port-rules.ts";
import type { Survey } from "../verdict/survey.ts";
import { noAnswers, type SavedAnswers, savedKernel } from "./answers.ts";
import type { SavedNode } from "./format.ts";
import { baseChainsOnly, openNetfilter } from "./netfilter.ts";
import type { NodeReader } from "./node.ts";

const JOURNAL_ENTRIES = 5000;
/**
 * Limits the traces other than those from outside to each hostPort. A trace that is left out replays as "cannot tell".
 */
const MAX_EXTRA_TRACES = 5000;

const ANY_PORT = FAMILIES.flatMap((family) =>
  Object.keys(PROTOCOL_NUMBERS).map((protocol) => ({ family, protocol, port: 0 })),
);

/** `open` returns a reader of the live node that uses the given `Netfilter`, which records the kernel's answers. */
export async function recordNode(
  programs: Programs,
  open: (netfilter: () => Netfilter) => NodeReader,
): Promise<Omit<SavedNode, "version" | "node">> {
  const recording = once((): Netfilter => {
    const { rules, answers } = unwrap(netfilter);
    return openNetfilter(programs, savedKernel(answers, recordingKernel()), rules);
  });
  const node = open(recording);
  const [survey, services] = await Promise.all([node.survey(), node.services()]);
  const compared = okValue(services);
  // In parallel, because each lists a whole table.
  const [netfilter, proxyRules] = await Promise.all([
    attemptAsync(() => listEverything(programs)),
    attemptAsync(() => (compared && !compared.notApplicable ? compared.tables : node.proxyRules())),
  ]);
  const sources = await node.snapshot(survey);
  const frontends = frontendsIn(okValue(proxyRules) ?? []);

  // These traces run only so that the kernel's answers are recorded. A failure is ignored here, because the replay
  // fails in the same way and reports it.
  await attemptAsync(async () => {
    const { rules, answers } = unwrap(netfilter);
    recordLinkSettings(recording().kernel, survey);
    const hostPorts = requestsFor(portRulesOf(survey));
    const nodePorts = frontends.flatMap(({ address, port, ...rest }) => (address ? [] : { ...rest, hostPort: port }));
    const others = distinctBy([...portsNamedIn(rules), ...nodePorts], (each) => Object.values(each).join());
    const extra = [...others, ...atServiceAddresses(hostPorts, survey)];
    await node.follow(survey, [...hostPorts, ...extra.slice(0, MAX_EXTRA_TRACES)]);
    for (const client of clientsOf(survey, answers.selectors).slice(0, MAX_EXTRA_TRACES / hostPorts.length))
      await node.follow(
        survey,
        hostPorts.filter(({ family }) => family === familyOf(client)),
        client,
      );
  });

  return {
    evidence: survey.facts.evidence,
    sources,
    netfilter,
    proxyRules,
    services,
    flows: await attemptAsync(() => node.flows([...ANY_PORT, ...frontends])),
    journal: await attemptAsync(() => [...(node.journal?.() ?? [])].slice(-JOURNAL_ENTRIES).map(withoutFileTexts)),
  };
}

async function listEverything(programs: Programs): Promise<{ rules: ListedRules; answers: SavedAnswers }> {
  const rules = baseChainsOnly();
  await listTables(programs, rules);
  return { rules, answers: noAnswers(readRouteSelectors()) };
}

const frontendsIn = (tables: ProxyRules[]) =>
  tables.flatMap(({ family, frontends }) => [...frontends.keys()].map((key) => ({ family, ...parseFrontendKey(key) })));

/** Removes the text of saved files, because a result file holds the conflist and the pod's annotations. */
const withoutFileTexts = (entry: JournalEntry): JournalEntry =>
  "files" in entry ? { ...entry, files: entry.files?.map((file) => ({ ...file, text: "" })) } : entry;

function recordLinkSettings(kernel: Kernel, { facts }: Survey): void {
  kernel.isOn("forwarding", "ipv4", "all");
  for (const { family, protocol } of ANY_PORT) nodePortsOfIpvs(facts, kernel, family, protocol);
  for (const { name, kind, master } of facts.links) {
    if (master) kernel.hairpins(name);
    if (kind === "bridge") kernel.isPromiscuous(name);
    for (const family of FAMILIES) {
      if (kind === "bridge") kernel.isFiltered(name, family);
      for (const setting of ["forwarding", "route_localnet", "rp_filter", "accept_ra"] as const)
        kernel.isOn(setting, family, name);
    }
  }
}

/** Every destination port that a rule names, such as Docker's published ports or a hand-written DNAT's. */
function portsNamedIn({ chains }: ListedRules): TraceRequest[] {
  const texts = [...chains.values()].flatMap((chain) =>
    "lines" in chain ? chain.lines : "rules" in chain ? chain.rules.map(({ text }) => text) : [],
  );
  return texts.flatMap((text) => {
    const [, protocol, port] = /\b(tcp|udp|sctp) (?:--)?dport (\d+)/.exec(text) ?? [];
    return protocol ? FAMILIES.map((family) => ({ family, protocol, hostPort: Number(port) })) : [];
  });
}

/** One client of each kind that routing distinguishes: the host, the pods, and one address from each prefix. */
function clientsOf({ facts }: Survey, selectors: RouteSelectors): string[] {
  const held = [facts.view?.hostAddresses ?? [], ...facts.namespaces.map(({ addresses }) => addresses)].flat();
  const onePerPrefix = selectors.prefixes.map((prefix) => {
    const bytes = bytesOf(withoutPrefix(prefix));
    const hostBits = Math.min(8, 8 * bytes.length - prefixLengthOf(prefix));
    // Pick an address near the end of the prefix's first 256, which is unlikely to be a gateway or a broadcast address.
    return addressFrom(Buffer.from(bytes.with(-1, bytes.readUInt8(bytes.length - 1) | Math.max(0, 2 ** hostBits - 3))));
  });
  const prefixOf = longestPrefixIn(selectors.prefixes);
  return [...distinctBy(["127.0.0.1", "::1", ...held.map(({ address }) => address)], prefixOf), ...onePerPrefix];
}
