// Finds the ports of live containers that have lost the rules which their runtime wrote. Only that runtime can write
// those rules again.

import { familyOf } from "../cni/address.ts";
import { describeForward, expectedForwards, type Forward, forwardsMissing } from "../cni/ports.ts";
import { distinctBy, memoized } from "../host/collections.ts";
import { failureIn, type RuleReading, reachableForwards, type SavedPorts } from "../writers/rules.ts";
import { isByPlugin } from "../writers/writers.ts";
import { type Facts, hasProvenProcess } from "./facts.ts";
import { attachmentsOf } from "./owners.ts";
import type { Subject } from "./removal.ts";
import type { Survey } from "./survey.ts";

interface ExpectedPorts extends Subject {
  writer: string;
  forwards: Forward[];
}

/**
 * The ports that each live container's saved ports ask for. For a container without saved ports, the ports of its DNAT
 * rules that no jump leads to.
 */
export function expectedPortsOf({ facts, judgements }: Survey): ExpectedPorts[] {
  const byFile = facts.savedPorts.flatMap((saved) => {
    const { writer, id, network, mappings } = saved;
    const pod = [...facts.recordsOf(id), ...facts.cacheOf(id)][0]?.pod;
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
  return [...byFile, ...byRules];
}

/** The expected ports that have no reachable rule. A rule in a table that could not be read does not count as lost. */
export function lostPortsIn(rules: RuleReading, expected: ExpectedPorts[]): ExpectedPorts[] {
  const present = memoized((writer: string) =>
    rules.tables.flatMap((table) => (table.writer === writer ? reachableForwards(table.groups) : [])),
  );
  return expected.flatMap((each) => {
    const readable = each.forwards.filter(({ address }) => !failureIn(rules, [familyOf(address)]));
    const forwards =
      readable.length > 0 ? distinctBy(forwardsMissing(readable, present(each.writer)), describeForward) : [];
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
