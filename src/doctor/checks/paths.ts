// Turns the traced paths to each live hostPort, and to Services on the same bridge, into findings.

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

/** A bridge may safely bypass netfilter if the pods are masqueraded, so the sysctl alone is not a finding. */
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

function resultsOnPort({ target, paths: allPaths }: TracedPort): CheckResult[] {
  const { judgement, forward, jump } = target;
  const port = portOf(forward);
  const unread = allPaths.flatMap(({ result }) => result.steps).find(({ isUnread }) => isUnread);
  if (unread) return [unchecked(`the path of a packet: ${describeStep(unread)}`)];
  if (allPaths.length === 0 && forward.hostIP) {
    // The hostIP may be a floating address that another node currently holds.
    const message = `${port} is not open, since ${forward.hostIP} is no address of this node`;
    return [{ note: "partly-open", ...subjectOf(judgement.owner), message, evidence: [] }];
  }
  const paths = allPaths.filter((path) => !isOwnService(path, judgement.owner.pod));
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
        fix: "remove that rule or whatever created it, or give the pod another hostPort",
      },
    ];
  }
  const unknown = paths.find(({ outcome }) => outcome === "unknown");
  const [failing] = paths.filter(({ outcome }) => outcome === "dropped" || outcome === "unmapped");
  if (!failing) {
    if (!unknown) return [];
    const rest = unknown.otherwise
      ? `; the packets that do not reach it are dropped at ${describeStep(unknown.otherwise)}`
      : "";
    const message = `cannot tell whether ${port} reaches its pod, because of ${unknown.result.steps.at(-1)?.place}${rest}`;
    return note("cannot-tell", unknown, message);
  }

  const last = failing.result.steps.at(-1);
  const where = last?.place;
  const firewallFix = last && firewallFixAt(last, forward);
  // A port that works on some addresses, or that portmap's `conditions` restrict, may be limited on purpose.
  if (
    paths.some(({ outcome }) => outcome === "reaches" || outcome === "unknown") ||
    (failing.outcome === "unmapped" && jump?.conditions)
  )
    return note("partly-open", failing, `${port} is not open at ${failing.probe.address}`);
  const message =
    failing.outcome === "dropped"
      ? `${port} is blocked at ${where}${firewallFix ? `, by ${firewallFix.manager}` : ""}`
      : `${port} never gets to its DNAT rule, so the host answers it`;
  const generalFix = `let the pod's traffic pass there; for the whole path: ledger explain ${forward.hostPort}/${forward.protocol}`;
  return [
    {
      code: "blocked",
      forwards: [forward],
      ...about(failing),
      message,
      fix: firewallFix?.command ?? last?.fix ?? generalFix,
    },
  ];
}

/**
 * k3s serves a LoadBalancer Service with pods named `svclb-SERVICE-…` that have its ports as hostPorts, and gives the
 * Service the node's address. kube-proxy's rule then matches first, but leads to the same Service as the pod would.
 */
function isOwnService({ outcome, result }: Path, pod?: Pod): boolean {
  const service = outcome === "taken" ? serviceIn(result.steps)?.split("/")[1] : undefined;
  return service !== undefined && pod?.name.startsWith(`svclb-${service.slice(0, 48).replace(/-+$/, "")}-`) === true;
}

/** How to open a pod's port in a firewall that ufw, firewalld or Docker manages. Undefined for any other step. */
function firewallFixAt({ place, setBy }: Step, forward: Forward): { manager: string; command?: string } | undefined {
  const { protocol, address, containerPort: port } = forward;
  // ufw has no rules for SCTP.
  if ((setBy === "ufw" || / ufw6?-user-forward$/.test(place)) && protocol !== "sctp")
    return { manager: "ufw", command: `ufw route prepend allow proto ${protocol} to ${address} port ${port}` };
  if (/ firewalld_policy_drop /.test(place)) return { manager: "firewalld", command: "firewall-cmd --panic-off" };
  // With StrictForwardPorts, firewalld drops all DNAT traffic except to the ports that it forwards itself.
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
