// Turns the traced paths to each live hostPort, and to Services on the same bridge, into findings.

import { familyOf, isUnspecified } from "../../cni/address.ts";
import type { Pod } from "../../cni/names.ts";
import { distinctBy } from "../../host/collections.ts";
import { advice, command, type Fix, inTurn } from "../../host/fix.ts";
import { bridgeSysctlOf } from "../../netns/netns.ts";
import type { TracedPort } from "../../snapshot/traces.ts";
import {
  describeDrop,
  describeOutcome,
  describeProbe,
  describeStep,
  isInChain,
  serviceIn,
} from "../../trace/describe.ts";
import type { Path } from "../../trace/path.ts";
import { portRuleKey } from "../../verdict/port-rules.ts";
import { subjectOf } from "../../verdict/removal.ts";
import { forwardsOf } from "../../writers/rules.ts";
import { portOf } from "../advice.ts";
import { type CheckResult, type Finding, type Note, needing, unchecked } from "../findings.ts";

export const checkPaths = needing(["paths", "departed"], (_, { paths, departed }) =>
  paths.filter(({ target }) => !departed.includes(portRuleKey(target))).flatMap(resultsOnPort),
);

/** A hostPort's rule must match only packets for the node's own addresses. */
export const checkEgress = needing(["takenEgress"], (_, { takenEgress }) =>
  takenEgress.map(({ target: { judgement, forward }, probe, steps }) => ({
    code: "takes-egress",
    ...subjectOf(judgement.owner),
    message: `the rule for ${portOf(forward)} also takes what pods send to that port of any other host`,
    forwards: forwardsOf(judgement.owner.groups),
    evidence: [`a connection to ${describeProbe(probe)}`, ...steps.map(describeStep)],
    details: steps.slice(1).map(describeStep),
    ...advice(
      steps[0]?.place.includes(" cni_hostport ")
        ? "upgrade portmap to 1.9.1 or later, then restart any pod that has a hostPort"
        : `make the rule in ${steps[0]?.place} match only the node's own addresses`,
    ),
  })),
);

/** A bridge may safely bypass netfilter if the pods are masqueraded, so the sysctl alone is not a finding. */
export const checkBridgeNetfilter = needing(["bridgedServices"], (_, { bridgedServices }) =>
  bridgedServices.flatMap(({ probe, results }) => {
    const sysctl = bridgeSysctlOf(familyOf(probe.address));
    const turnOn = command`sysctl -w ${sysctl}=1`;
    const [first] = results;
    if (!first || !results.every(({ steps }) => steps.at(-1)?.fix === turnOn.fix)) return [];
    return {
      code: "bridge-nf-off",
      message: `pods on ${probe.link} get no answer from a Service whose endpoint is on that bridge too, since ${sysctl} is off`,
      evidence: [`a connection to ${describeProbe(probe)}`, ...first.steps.map(describeStep)],
      ...inTurn(command`modprobe br_netfilter`, turnOn),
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
    return [{ note: "partly-open", ...subjectOf(judgement.owner), message, forwards: [forward], evidence: [] }];
  }
  const paths = allPaths.filter((path) => !isOwnService(path, judgement.owner.pod));
  const about = ({ result, probe }: Path, upTo = result.steps.at(-1)) => {
    const steps = result.steps.slice(0, upTo ? result.steps.indexOf(upTo) + 1 : 0).map(describeStep);
    const evidence = [`a connection to ${describeProbe(probe)}`, ...steps];
    return { ...subjectOf(judgement.owner), forwards: [forward], evidence, details: steps.slice(0, -1) };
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
        ...about(taken, taken.result.dnat),
        isPartial: paths.some(({ outcome }) => outcome === "reaches" || outcome === "unknown"),
        message,
        ...advice("remove that rule or whatever created it, or give the pod another hostPort"),
      },
    ];
  }
  const unknown = paths.find(({ outcome }) => outcome === "unknown");
  const [failing] = paths.filter(({ outcome }) => outcome === "dropped" || outcome === "unmapped");
  if (!failing) {
    if (!unknown || unknown.result.steps.at(-1)?.isDuplicate) return [];
    const rest = unknown.otherwise
      ? `; the packets that do not reach it are dropped at ${describeStep(unknown.otherwise)}`
      : "";
    const message = `cannot tell whether ${port} reaches its pod, because of ${unknown.result.steps.at(-1)?.place}${rest}`;
    return note("cannot-tell", unknown, message);
  }

  // A port that works on some addresses, or that portmap's `conditions` restrict, may be limited on purpose.
  if (
    paths.some(({ outcome }) => outcome === "reaches" || outcome === "unknown") ||
    (failing.outcome === "unmapped" && jump?.conditions)
  )
    return note("partly-open", failing, `${port} is not open at ${failing.probe.address}`);
  const blocked = (message: string, fix: Partial<Fix> = {}, seen = about(failing)): Finding => ({
    code: "blocked",
    ...seen,
    message: `${port} ${message}`,
    fix:
      fix.fix ??
      `let the pod's traffic pass there; "ledger explain ${forward.hostPort}/${forward.protocol}" shows the whole path`,
    commands: fix.commands,
  });
  if (isUnspecified(forward.hostIP) && failing.outcome === "unmapped")
    return [
      blocked(
        `is dead at every address, since its rule matches only packets sent to ${forward.hostIP} itself`,
        advice("publish the port again, without a host address"),
      ),
    ];
  if (failing.outcome === "unmapped") return [blocked("never gets to its DNAT rule, so the host answers it")];
  // Each address may be on a link with a fault of its own, and each fault may hide another.
  const drops = paths.flatMap((path) =>
    (path.outcome === "dropped" ? [...path.result.steps.slice(-1), ...(path.laterDrops ?? [])] : []).map((step) => ({
      path,
      step,
    })),
  );
  return distinctBy(drops, ({ step }) => `${step.place} ${step.commands}`).map(({ path, step }) => {
    const steps = [...path.result.steps.slice(0, -1), step];
    const seen = about({ ...path, result: { ...path.result, steps } });
    // The message has the text of any step but a rule.
    return blocked(describeDrop(step), step, isInChain(step) ? seen : { ...seen, details: steps.map(describeStep) });
  });
}

/**
 * k3s serves a LoadBalancer Service with pods named `svclb-SERVICE-…` that have its ports as hostPorts, and gives the
 * Service the node's address. kube-proxy's rule then matches first, but leads to the same Service as the pod would.
 */
function isOwnService({ outcome, result }: Path, pod?: Pod): boolean {
  const service = outcome === "taken" ? serviceIn(result.steps)?.split("/")[1] : undefined;
  return service !== undefined && pod?.name.startsWith(`svclb-${service.slice(0, 48).replace(/-+$/, "")}-`) === true;
}
