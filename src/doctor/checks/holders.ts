// Runtimes' helper processes that have outlived their container and still have its port, or that have ended before it.

import { describeContainer } from "../../cni/names.ts";
import type { HostPort } from "../../cni/ports.ts";
import { describePort, describePorts, sharePackets } from "../../cni/ports.ts";
import { isOlderThan } from "../../host/boot-stamp.ts";
import { command } from "../../host/fix.ts";
import type { PortHolder } from "../../runtimes/port-holders.ts";
import { unread } from "../../verdict/evidence.ts";
import type { Facts } from "../../verdict/facts.ts";
import { podOf } from "../../verdict/owners.ts";
import { isLiveRule, portRulesOf } from "../../verdict/port-rules.ts";
import type { Subject } from "../../verdict/removal.ts";
import { subjectOf } from "../../verdict/removal.ts";
import type { Survey } from "../../verdict/survey.ts";
import type { Note } from "../findings.ts";
import { needing } from "../findings.ts";

/** nerdctl starts its helper just before the container's ADD, so a new one has no owner yet. */
const STARTING_SECONDS = 10;

export const checkPortHolders = needing(["portHolders"], (survey, { portHolders }) =>
  portHolders
    .filter((holder) => isLeftOver(holder, survey))
    .map((holder) => {
      const { pid, program, ports, isOrphan } = holder;
      return {
        code: "leaked-port-holder",
        ...servedBy(holder, survey.facts),
        message: `no container can publish ${describePorts(ports)}, since ${program} (process ${pid}) has outlived its container`,
        evidence: [describeHolder(holder, survey.facts)],
        ports,
        // An orphan hangs, or it would have ended by itself.
        ...(isOrphan ? command`kill -9 ${pid}` : command`kill ${pid}`),
      };
    }),
);

/** This is only a note, because the proxy of a container that is stopping ends too. */
export const checkProxies = needing(["portHolders"], (survey, { portHolders }) =>
  portRulesOf(survey)
    .flatMap(({ rules }) => rules.filter((each) => each.rule.isProxied && isLiveRule(each)))
    .filter(({ forward }) => !portHolders.some(({ ports }) => ports.some((port) => sharePackets(port, forward))))
    .map(
      ({ forward, judgement: { owner } }): Note => ({
        note: "cannot-tell",
        ...subjectOf(owner),
        ports: [forward],
        message: `${describePort(forward)} may be dead, since only a proxy can serve it, and none was seen`,
        evidence: ["a restart of the container starts a new proxy"],
      }),
    ),
);

/** The container that a helper serves. A proxy names only an address, which a later container may have by now. */
export function servedBy({ id, pod, address, ports }: PortHolder, facts: Facts): Subject {
  const publishes = ({ hostPort, protocol }: HostPort) =>
    ports.some((port) => port.hostPort === hostPort && port.protocol === protocol);
  const served = id ?? facts.endpointsAt(address).find(({ mappings }) => mappings?.some(publishes))?.id;
  return { id: served, pod: podOf(served, facts) ?? pod };
}

export function describeHolder(holder: PortHolder, facts: Facts): string {
  const container =
    describeContainer(servedBy(holder, facts)) || (holder.address && `a container at ${holder.address}`);
  return `${holder.program} (process ${holder.pid}) has the socket of ${describePorts(holder.ports)}${container ? `, for ${container}` : ""}`;
}

function isLeftOver(holder: PortHolder, { facts, judgements }: Survey): boolean {
  const { id, address, isOrphan = false, writtenMs } = holder;
  // Without these sources a live container may look absent. Their failure is reported by another check.
  if (facts.evidence.rules.failures.length > 0 || unread(facts.evidence, "leases", "ledger", "namespaces"))
    return false;
  if (address) {
    // With live-restore a container outlives its daemon, and a proxy that has done so too may still serve it.
    const mayServe = facts.daemons.length > 0 ? servedBy(holder, facts).id : facts.holdersOf(address)[0];
    return isOrphan && !mayServe;
  }
  if (writtenMs === undefined) return isOrphan;
  const mayLive =
    facts.claimsBy(id).length > 0 || judgements.some(({ owner, verdict }) => owner.id === id && verdict !== "stale");
  return !mayLive && isOlderThan(STARTING_SECONDS, writtenMs, facts.now);
}
