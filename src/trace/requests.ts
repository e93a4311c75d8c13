// Chooses the connections to follow: to which ports, and which pod each should reach.

import { type Family, familyOf } from "../cni/address.ts";
import type { HostPort } from "../cni/ports.ts";
import { IPVS_LINK } from "../services/rules.ts";
import { isLiveRule, type PortRule, type PortRules, portRulesOf } from "../verdict/port-rules.ts";
import type { Survey } from "../verdict/survey.ts";

export interface TraceRequest extends HostPort {
  family: Family;
  target?: PortRule;
  /** Connect to this address of kube-ipvs0 instead of the node's own addresses. */
  serviceAddress?: string;
}

/**
 * The ports that should reach a live pod. This leaves out the ports of a pod that has had a DEL, and those that other
 * checks report: behind another pod's rule, or in a table that lacks a shared rule.
 */
export function liveRequests(survey: Survey): (TraceRequest & { target: PortRule })[] {
  return portRulesOf(survey).flatMap(({ table, rules }) =>
    rules.flatMap((target) => {
      const { judgement, forward, beatenBy } = target;
      const isLeaving = judgement.owner.records.some(({ deleted }) => deleted);
      const isReachable = !beatenBy && !target.rule.isProxied && table.missingSharedRules.length === 0;
      const shouldWork = isLiveRule(target) && !isLeaving && isReachable;
      return shouldWork ? { ...forward, family: table.family, target } : [];
    }),
  );
}

/** One request for each port. Its target is the live pod that has the port, or else the pod whose rule comes first. */
export const requestsFor = (portRules: PortRules[]): TraceRequest[] =>
  portRules.flatMap(({ table: { family }, rules }) =>
    [...Map.groupBy(rules, ({ forward }) => forward.hostIP).values()].flatMap((sameHostIp) => {
      const target = sameHostIp.find(isLiveRule) ?? sameHostIp[0];
      return target ? { ...target.forward, family, target } : [];
    }),
  );

/** kube-proxy's ipvs mode makes each Service's address local, so a hostPort rule matches at those addresses too. */
export function atServiceAddresses(requests: TraceRequest[], { facts }: Survey): TraceRequest[] {
  const [link] = facts.linksNamed(IPVS_LINK);
  const addresses = (facts.view?.hostAddresses ?? []).filter(({ linkIndex }) => linkIndex === link?.index);
  return requests
    .filter(({ target, hostIP }) => target && !hostIP)
    .flatMap((request) =>
      addresses.flatMap(({ address }) =>
        familyOf(address) === request.family ? { ...request, serviceAddress: address } : [],
      ),
    );
}
