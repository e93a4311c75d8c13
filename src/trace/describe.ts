import { familyOf, isRoutable, joinHostPort, UNSPECIFIED } from "../cni/address.ts";
import { indexBy } from "../host/collections.ts";
import type { Inside } from "../netns/listeners.ts";
import { IPVS_LINK } from "../services/rules.ts";
import { nameOf } from "../verdict/owners.ts";
import type { Probe, TraceResult } from "./connection.ts";
import type { Path, Target } from "./path.ts";
import type { Step } from "./walk.ts";

/** By the names of their tables and chains. */
const WRITERS: [RegExp, string][] = [
  [/KUBE-(HP-|HOSTPORTS)|crio-hostports/, "CRI-O or kubenet"],
  [/KUBE-|kube-proxy/, "kube-proxy"],
  [/netavark/i, "netavark"],
  [/DOCKER|docker-bridges/, "Docker"],
  [/CNI-DN-|cni_hostport/, "another pod's hostPort rule"],
  [/firewalld/, "firewalld"],
];

const NO_STEP = { place: "", text: "" };

/** As `namespace/name`, the Service that these rules of kube-proxy's name in a comment or in a chain. */
export const serviceIn = (steps: Step[]): string | undefined =>
  steps.flatMap(
    (step) => /(?:"|-[A-Z0-9]{8}-)([a-z0-9-]+\/[a-z0-9-]+)/.exec(`${step.text} ${step.place}`)?.[1] ?? [],
  )[0];

/** Who wrote the last of these rules. */
export function managerOf(steps: Step[]): string {
  const place = steps.at(-1)?.place ?? "";
  const [, writer = `a rule in ${place}`] = WRITERS.find(([pattern]) => pattern.test(place)) ?? [];
  const service = writer === "kube-proxy" && serviceIn(steps);
  return service ? `kube-proxy's Service ${service}` : writer;
}

export const describeStep = ({ place, text }: Step): string => `${place}: ${text.replace(/^-A \S+ /, "")}`;

export function describeProbe({ address, port, protocol, link, from = "outside", isService }: Probe): string {
  const family = familyOf(address);
  const server =
    address === UNSPECIFIED[family]
      ? `an ${family} address of the node that no rule names,`
      : `${joinHostPort(address, port)}/${protocol}${isService ? `, a Service's address on ${IPVS_LINK},` : ""}`;
  return `${server} from ${link === "lo" ? "the host itself" : `${from}, in at ${link}`}`;
}

const describeEnd = ({ address, port }: TraceResult): string =>
  address ? (port ? joinHostPort(address, port) : address) : `the host's own port ${port ?? ""}`.trim();

/** What becomes of a connection, in words that follow its port. */
export function describeOutcome({ outcome, result }: Path, target?: Target): string {
  const last = result.steps.at(-1)?.place;
  switch (outcome) {
    case "reaches":
      return `reaches ${target ? nameOf(target.judgement.owner) : describeEnd(result)}`;
    case "taken":
      return `is taken by ${managerOf(result.steps.slice(0, result.steps.indexOf(result.dnat ?? NO_STEP) + 1))}, which sends it to ${describeEnd(result)}`;
    case "unmapped":
      return "meets no DNAT rule, and goes to the host itself";
    case "dropped":
      return `is blocked at ${last}`;
    case "unknown":
      if (result.end === "forwarded")
        return `is sent on to ${describeEnd(result)}, but ledger cannot tell whether it gets there, because of ${last}`;
      return `may or may not get through: ledger cannot tell, because of ${last}`;
  }
}

// What awaits a connection in the pod. A mesh may redirect it and a VM has sockets of its own, so this is told, and is no verdict.

/** Tells what is amiss for a port of this pod, in words that follow the pod's name. Undefined if nothing is seen to be. */
export function listenerProblem({ listeners, forwardsIpv4 }: Inside): (target: Target) => string | undefined {
  const listenersOn = indexBy(listeners, ({ hostPort }) => [hostPort]);
  return ({ judgement, forward }) => {
    const { protocol, containerPort, address } = forward;
    // k3s's load balancer has no server. It passes connections on to the Service.
    if (judgement.owner.pod?.name.startsWith("svclb-"))
      return familyOf(address) === "ipv4" && !forwardsIpv4 ? "which does not forward: its ip_forward is 0" : undefined;
    if (protocol === "sctp") return undefined;
    const bound = listenersOn(containerPort)
      .filter((each) => each.protocol === protocol)
      .map(({ hostIP }) => hostIP);
    if (bound.length === 0) return `where no socket listens on port ${containerPort}`;
    const isOpen = bound.some((hostIP) => !hostIP || isRoutable(hostIP));
    return isOpen ? undefined : `whose server listens on port ${containerPort} only at ${bound.join(" and ")}`;
  };
}
