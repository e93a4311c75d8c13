// Finds the ports of live containers that have lost the rules which their runtime wrote. Only that runtime can write
// those rules again.

import { familyOf } from "../cni/address.ts";
import { describeForward, expectedForwards, type Forward } from "../cni/ports.ts";
import { distinctBy, memoized } from "../host/collections.ts";
import type { Published } from "../writers/published.ts";
import { failureIn, type RuleReading, reachableForwards, type SavedPorts } from "../writers/rules.ts";
import { isByPlugin } from "../writers/writers.ts";
import { type Facts, hasProvenProcess } from "./facts.ts";
import { attachmentsOf, podOf } from "./owners.ts";
import type { Subject } from "./removal.ts";
import type { Survey } from "./survey.ts";

interface ExpectedPorts extends Subject {
  writer: string;
  forwards: Forward[];
  /** A rule to any of these addresses serves as well, since the container is on several networks. */
  anyOf?: string[];
  /** The writer's proxy serves the ports meanwhile. */
  isPartial?: boolean;
}

/**
 * The ports that each live container's saved ports ask for. For a container without saved ports, the ports of its DNAT
 * rules that no jump leads to.
 */
export function expectedPortsOf({ facts, judgements }: Survey): ExpectedPorts[] {
  const byFile = facts.savedPorts.flatMap((saved) => {
    const { writer, id, network, mappings } = saved;
    const pod = podOf(id, facts);
    return hasProvenProcess(id, facts)
      ? { writer, id, network, pod, forwards: expectedForwards(mappings, mappedAddresses(saved, facts)) }
      : [];
  });
  const byRules = judgements
    .filter(({ verdict, owner }) => verdict === "live" && !byFile.some(({ id }) => id === owner.id))
    .flatMap(({ owner: { id, network, pod, groups } }) => {
      const forwards = groups.flatMap(({ rules }) =>
        rules.flatMap(({ forward, isCutOff }) => (isCutOff && forward) || []),
      );
      const writer = groups.find((group) => !isByPlugin(group))?.writer;
      return writer ? { writer, id, network, pod, forwards } : [];
    });
  return [...byFile, ...byRules, ...facts.daemons.flatMap((daemon) => publishedBy(daemon, facts))];
}

/** A daemon may leave IPv6 to its proxy, so those rules are expected only where it has an IPv6 table. */
function publishedBy({ writer, writesRules, hasProxy, endpoints }: Published, facts: Facts): ExpectedPorts[] {
  const hasIpv6 = facts.evidence.rules.tables.some((table) => table.writer === writer && table.family === "ipv6");
  return distinctBy(writesRules ? endpoints : [], ({ id }) => id)
    .filter(({ id }) => hasProvenProcess(id, facts))
    .map(({ id, network, pod, mappings = [] }) => {
      const anyOf = facts
        .endpointsOf(id)
        .flatMap(({ addresses }) => addresses)
        .filter((address) => hasIpv6 || familyOf(address) === "ipv4");
      return { writer, id, network, pod, forwards: expectedForwards(mappings, anyOf), anyOf, isPartial: hasProxy };
    });
}

/** The expected ports that have no reachable rule. A rule in a table that could not be read does not count as lost. */
export function lostPortsIn(rules: RuleReading, expected: ExpectedPorts[]): ExpectedPorts[] {
  const presentOf = memoized((writer: string) => {
    const tables = rules.tables.filter((table) => table.writer === writer);
    return new Set(tables.flatMap(({ groups }) => reachableForwards(groups)).map(describeForward));
  });
  return expected.flatMap((each) => {
    const hasRule = (forward: Forward) =>
      [forward.address, ...(each.anyOf ?? [])]
        .filter((address) => familyOf(address) === familyOf(forward.address))
        .some((address) => presentOf(each.writer).has(describeForward({ ...forward, address })));
    const readable = each.forwards.filter(({ address }) => !failureIn(rules, [familyOf(address)]));
    const forwards = distinctBy(
      readable.filter((forward) => !hasRule(forward)),
      describeForward,
    );
    return forwards.length > 0 ? { ...each, forwards } : [];
  });
}

/**
 * The addresses that the saved ports lead to. If the file names none, they are those of the pod's eth0, to which a
 * Kubernetes runtime maps ports until that interface has ended.
 */
function mappedAddresses({ id, addresses }: SavedPorts, facts: Facts): string[] {
  const onEth0 = attachmentsOf(id, facts).filter(({ ifname }) => ifname === "eth0");
  const hasEnded = onEth0.some(({ record }) => record && !facts.isActive(record));
  return addresses.length > 0 || hasEnded ? addresses : onEth0.flatMap((each) => each.addresses);
}
