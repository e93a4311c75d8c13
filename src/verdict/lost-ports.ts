// Which ports of live containers have lost the rules that their runtime wrote. Only that runtime can write them again.

import { familyOf } from "../cni/address.ts";
import { describeForward, expectedForwards, type Forward, forwardsMissing } from "../cni/ports.ts";
import { distinctBy, memoized } from "../host/collections.ts";
import { failureIn, type RuleReading, reachableForwards, type SavedPorts } from "../writers/rules.ts";
import { isByPlugin } from "../writers/writers.ts";
import type { Facts } from "./facts.ts";
import { attachmentsOf } from "./owners.ts";
import type { Subject } from "./removal.ts";
import type { Survey } from "./survey.ts";

interface ExpectedPorts extends Subject {
  writer: string;
  forwards: Forward[];
}

/** What each live container's own file asks for, and without a file, what its rules show. */
export function expectedPortsOf({ facts, judgements }: Survey): ExpectedPorts[] {
  const byFile = facts.savedPorts.flatMap((saved) => {
    const { writer, id, network, mappings } = saved;
    const isServing = facts.claimsBy(id).some(({ isProven, netns }) => isProven && netns.pids.length > 0);
    const pod = [...facts.recordsOf(id), ...facts.cacheOf(id)][0]?.pod;
    return isServing
      ? { writer, id, network, pod, forwards: expectedForwards(mappings, addressesOf(saved, facts)) }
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

/** A Kubernetes runtime maps ports to a pod's first interface, for as long as that has had no DEL. */
function addressesOf({ id, addresses }: SavedPorts, facts: Facts): string[] {
  const own = attachmentsOf(id, facts).filter(({ ifname }) => ifname === "eth0");
  const isLeaving = own.some(({ record }) => record && !facts.isActive(record));
  return addresses.length > 0 || isLeaving ? addresses : own.flatMap((each) => each.addresses);
}

/** A rule in a table that could not be read is not lost. */
export function lostPortsIn(rules: RuleReading, owed: ExpectedPorts[]): ExpectedPorts[] {
  const present = memoized((writer: string) =>
    rules.tables.flatMap((table) => (table.writer === writer ? reachableForwards(table.groups) : [])),
  );
  return owed.flatMap((each) => {
    const readable = each.forwards.filter(({ address }) => !failureIn(rules, [familyOf(address)]));
    const forwards =
      readable.length > 0 ? distinctBy(forwardsMissing(readable, present(each.writer)), describeForward) : [];
    return forwards.length > 0 ? { ...each, forwards } : [];
  });
}
