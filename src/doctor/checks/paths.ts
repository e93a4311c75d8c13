// Follows a connection to each live hostPort.

import { familyOf } from "../../cni/address.ts";
import type { Pod } from "../../cni/names.ts";
import type { Forward } from "../../cni/ports.ts";
import { bridgeSysctlOf } from "../../netns/netns.ts";
import type { TracedPort } from "../../snapshot/traces.ts";
import { describeOutcome, describeProbe, describeStep, serviceIn } from "../../trace/describe.ts";
import type { Path } from "../../trace/path.ts";
import type { Step } from "../../trace/walk.ts";
import { portRuleKey } from "../../verdict/port-rules.ts";
import { subjectOf } from "../../verdict/removal.ts";
import { iptablesFor, portOf } from "../advice.ts";
import { type CheckResult, type Note, needing, unchecked } from "../findings.ts";

export const checkPaths = needing(["paths", "departed"], (_, { paths, departed }) =>
  paths.filter(({ target }) => !departed.includes(portRuleKey(target))).flatMap(resultsOnPort),
);

/**
 * k3s serves a LoadBalancer Service by pods named `svclb-SERVICE-…` that take its ports, and gives it the node's address.
 * So kube-proxy takes that address first, and leads to the very Service that the pod would forward to.
 */
function isOwnService({ outcome, result }: Path, pod?: Pod): boolean {
  const service = outcome === "taken" ? serviceIn(result.steps)?.split("/")[1] : undefined;
  return service !== undefined && pod?.name.startsWith(`svclb-${service.slice(0, 48).replace(/-+$/, "")}-`) === true;
}

function resultsOnPort({ target, paths: all }: TracedPort): CheckResult[] {
  const { judgement, forward, jump } = target;
  const port = portOf(forward);
  const unread = all.flatMap(({ result }) => result.steps).find(({ isUnread }) => isUnread);
  if (unread) return [unchecked(`the path of a packet: ${describeStep(unread)}`)];
  if (all.length === 0 && forward.hostIP) {
    // It may be a floating address that another node holds for now.
    const message = `${port} is not open, since ${forward.hostIP} is no address of this node`;
    return [{ note: "partly-open", ...subjectOf(judgement.owner), message, evidence: [] }];
  }
  const paths = all.filter((path) => !isOwnService(path, judgement.owner.pod));
  const about = ({ result, probe }: Path, upTo = result.steps.at(-1)) => {
    const steps = result.steps.slice(0, upTo ? result.steps.indexOf(upTo) + 1 : 0).map(describeStep);
    const evidence = [`a connection to ${describeProbe(probe)}`, ...steps];
    return { ...subjectOf(judgement.owner), evidence, details: steps.slice(0, -1) };
  };
  const note = (kind: Note["note"], path: Path, message: string): Note[] => {
    const { details, ...rest } = about(path);
    return [{ note: kind, ...rest, message }];
  };
  const taken = paths.find(({ outcome }) => outcome === "taken");
  if (taken?.result.dnat) {
    const message = `${port} ${describeOutcome(taken)}`;
    return [
      {
        code: "intercepted",
        forwards: [forward],
        ...about(taken, taken.result.dnat),
        message,
        fix: "remove that rule or what made it, or give the pod another hostPort",
      },
    ];
  }
  const unknown = paths.find(({ outcome }) => outcome === "unknown");
  const [failing] = paths.filter(({ outcome }) => outcome === "dropped" || outcome === "unmapped");
  if (!failing) {
    if (!unknown) return [];
    const rest = unknown.otherwise ? `; what does not is dropped at ${describeStep(unknown.otherwise)}` : "";
    const message = `cannot tell whether ${port} reaches its pod, because of ${unknown.result.steps.at(-1)?.place}${rest}`;
    return note("cannot-tell", unknown, message);
  }

  const last = failing.result.steps.at(-1);
  const where = last?.place;
  const opening = last && openingAt(last, forward);
  // A firewall that is open on one address, or portmap's own conditions, limit who may connect.
  if (
    paths.some(({ outcome }) => outcome === "reaches" || outcome === "unknown") ||
    (failing.outcome === "unmapped" && jump?.conditions)
  )
    return note("partly-open", failing, `${port} is not open at ${failing.probe.address}`);
  const message =
    failing.outcome === "dropped"
      ? `${port} is blocked at ${where}${opening ? `, by ${opening.manager}` : ""}`
      : `${port} never gets to its DNAT rule, so the host answers it`;
  const otherwise = `let the pod's traffic pass there; for the whole path: ledger explain ${forward.hostPort}/${forward.protocol}`;
  return [
    {
      code: "blocked",
      forwards: [forward],
      ...about(failing),
      message,
      fix: opening?.command ?? last?.fix ?? otherwise,
    },
  ];
}

// How to open a pod's port in a firewall that a program manages.

/** Undefined unless it is one of those programs that drops at this step. */
function openingAt({ place, setBy }: Step, forward: Forward): { manager: string; command?: string } | undefined {
  const { protocol, address, containerPort: port } = forward;
  // ufw has no rules for SCTP.
  if ((setBy === "ufw" || / ufw6?-user-forward$/.test(place)) && protocol !== "sctp")
    return { manager: "ufw", command: `ufw route prepend allow proto ${protocol} to ${address} port ${port}` };
  if (/ firewalld_policy_drop /.test(place)) return { manager: "firewalld", command: "firewall-cmd --panic-off" };
  // With StrictForwardPorts it lets no DNAT through but to a port that it forwards itself.
  if (place.endsWith(" firewalld filter_FORWARD_dnat")) {
    const spec = `port=${forward.hostPort}:proto=${protocol}:toport=${port}:toaddr=${address}`;
    return { manager: "firewalld", command: `firewall-cmd --add-forward-port=${spec}` };
  }
  if (place.includes(" firewalld ")) return { manager: "firewalld" };
  if (setBy !== "Docker") return undefined;
  const [backend = ""] = place.split(" ");
  const iptables = iptablesFor(backend, familyOf(address));
  const rules = [`-d ${address} --dport ${port}`, `-s ${address} --sport ${port}`];
  const command = rules.map((rule) => `${iptables} -I DOCKER-USER -p ${protocol} ${rule} -j ACCEPT`).join("; ");
  return { manager: "Docker", command };
}

/** A bridge may pass netfilter by where the pods are masqueraded, so the sysctl alone is no finding. */
export const checkBridgeNetfilter = needing(["bridgedServices"], (_, { bridgedServices }) =>
  bridgedServices.flatMap(({ probe, results }) => {
    const sysctl = bridgeSysctlOf(familyOf(probe.address));
    const fix = `sysctl -w ${sysctl}=1`;
    const [first] = results;
    if (!first || !results.every(({ steps }) => steps.at(-1)?.fix === fix)) return [];
    return {
      code: "bridge-nf-off",
      message: `pods on ${probe.link} get no answer from a Service whose endpoint is on that bridge too, since ${sysctl} is off`,
      evidence: [`a connection to ${describeProbe(probe)}`, ...first.steps.map(describeStep)],
      fix: `modprobe br_netfilter; ${fix}`,
    };
  }),
);
