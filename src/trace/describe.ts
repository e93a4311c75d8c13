// Describes the steps and the outcome of a trace in words.

import { familyOf, isRoutable, joinHostPort, UNSPECIFIED } from "../cni/address.ts";
import { indexBy } from "../host/collections.ts";
import type { PodSockets } from "../netns/listeners.ts";
import { IPVS_LINK } from "../services/rules.ts";
import { nameOf } from "../verdict/owners.ts";
import type { Probe, TraceResult } from "./connection.ts";
import { dropperOf } from "./firewalls.ts";
import type { Path, Target } from "./path.ts";
import type { Step } from "./step.ts";

/** The programs that write rules, recognised by the names of their tables and chains. */
const RULE_AUTHORS: [RegExp, string][] = [
  [/KUBE-(HP-|HOSTPORTS)|crio-hostports/, "CRI-O or kubenet"],
  [/KUBE-|kube-proxy/, "kube-proxy"],
  [/netavark/i, "netavark"],
  [/DOCKER|docker-bridges/, "Docker"],
  [/CNI-DN-|cni_hostport/, "another pod's hostPort rule"],
  [/firewalld/, "firewalld"],
];

/** The Service that these kube-proxy rules name in a comment or a chain name, as `namespace/name`. */
export const serviceIn = (steps: Step[]): string | undefined =>
  steps.flatMap(
    (step) => /(?:"|-[A-Z0-9]{8}-)([a-z0-9-]+\/[a-z0-9-]+)/.exec(`${step.text} ${step.place}`)?.[1] ?? [],
  )[0];

/** Who wrote the last of these rules. */
export function managerOf(steps: Step[]): string {
  const place = steps.at(-1)?.place ?? "";
  const [, author = `a rule in ${place}`] = RULE_AUTHORS.find(([pattern]) => pattern.test(place)) ?? [];
  const service = author === "kube-proxy" && serviceIn(steps);
  return service ? `kube-proxy's Service ${service}` : author;
}

export const isInChain = ({ place }: Step): boolean => /^(iptables-|nftables )/.test(place);

export const describeStep = ({ place, text }: Step): string => `${place}: ${text.replace(/^-A \S+ /, "")}`;

export function describeProbe({ address, port, protocol, link, from = "outside", isService }: Probe): string {
  const family = familyOf(address);
  const server =
    address === UNSPECIFIED[family]
      ? `an ${family} address of the node that no rule names,`
      : `${joinHostPort(address, port)}/${protocol}${isService ? `, a Service's address on ${IPVS_LINK},` : ""}`;
  return `${server} from ${link === "lo" ? "the host itself" : `${from}, in at ${link}`}`;
}

/** What happens to a connection, as a phrase that follows the name of its port. */
export function describeOutcome({ outcome, result }: Path, target?: Target): string {
  const last = result.steps.at(-1);
  // A rule is too long for this sentence.
  const why =
    last && (isInChain(last) || last.isTie)
      ? `, because of ${last.isUnread ? describeStep(last) : last.place}`
      : `: ${last?.text}`;
  switch (outcome) {
    case "reaches":
      return `reaches ${target ? nameOf(target.judgement.owner) : describeEnd(result)}`;
    case "taken": {
      const upToDnat = result.dnat ? result.steps.slice(0, result.steps.indexOf(result.dnat) + 1) : [];
      const isByDeadPod =
        target?.beatenBy?.judgement.verdict === "stale" && target.beatenBy.forward.address === result.address;
      return `is taken by ${isByDeadPod ? "a dead pod's rule" : managerOf(upToDnat)}, which sends it to ${describeEnd(result)}`;
    }
    case "unmapped":
      return "meets no DNAT rule, and goes to the host itself";
    case "dropped":
      return last?.place === "the pod"
        ? `leads to ${describeEnd(result)}, but the pod is not there`
        : describeDrop(last);
    case "unknown":
      if (last?.isWithoutDnat) return `meets no DNAT rule, but ${last.text}`;
      if (result.end === "forwarded")
        return `is sent on to ${describeEnd(result)}, but ledger cannot tell whether it gets there${why}`;
      return `may or may not get through: ledger cannot tell${why}`;
  }
}

/**
 * Returns a function that describes why the pod may not accept a connection to a port, as a phrase that follows the
 * pod's name. This is only a hint, because a service mesh may redirect the connection and a VM has its own sockets.
 */
export function listenerProblem({ listeners, forwardsIpv4 }: PodSockets): (target: Target) => string | undefined {
  const listenersOn = indexBy(listeners, ({ hostPort }) => [hostPort]);
  return ({ judgement, forward }) => {
    const { protocol, containerPort, address } = forward;
    // k3s's load balancer pod has no server. It forwards connections to the Service.
    if (judgement.owner.pod?.name.startsWith("svclb-"))
      return familyOf(address) === "ipv4" && !forwardsIpv4 ? "which does not forward: its ip_forward is 0" : undefined;
    if (protocol === "sctp") return undefined;
    const bound = listenersOn(containerPort)
      .filter((each) => each.protocol === protocol)
      .map(({ hostIP }) => hostIP);
    if (bound.length === 0) return `where no socket listens on port ${containerPort}`;
    const isReachable = bound.some((hostIP) => !hostIP || isRoutable(hostIP));
    return isReachable ? undefined : `whose server listens on port ${containerPort} only at ${bound.join(" and ")}`;
  };
}

export function describeDrop(step?: Step): string {
  const dropper = step && dropperOf(step);
  return `is blocked at ${step && !isInChain(step) ? describeStep(step) : step?.place}${dropper ? `, by ${dropper}` : ""}`;
}

function describeEnd({ address, port }: TraceResult): string {
  if (!address) return `the host's own port ${port ?? ""}`.trim();
  return port ? joinHostPort(address, port) : address;
}
