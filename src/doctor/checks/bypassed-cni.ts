import { withTimeout } from "../../runtimes/ask.ts";
import { sandboxNetwork } from "../../runtimes/cri.ts";
import { describeRuntime, type RuntimeAnswer, type RuntimeListing, type Sandbox } from "../../runtimes/runtime.ts";
import { type Check, type Finding, orUnchecked } from "../findings.ts";

const STATUS_TIMEOUT_MS = 3000;

/** Looks at each running pod sandbox of which CNI has left no trace. */
export const checkBypassedCni: Check = async ({ facts, judgements }) => {
  const owners = new Set(judgements.map(({ owner }) => owner.id));
  const hasTrace = (id: string) => owners.has(id) || facts.recordsOf(id).length + facts.cacheOf(id).length > 0;
  // cri-dockerd lists Docker's sandboxes again, and Docker's own answer needs no further call.
  const isListedByDocker = (id: string) => facts.listedAs(id).some(({ runtime }) => runtime.protocol === "Docker");

  async function check(runtime: RuntimeListing, sandbox: Sandbox): Promise<Finding[]> {
    const how =
      runtime.protocol === "Docker"
        ? dockerBypass(sandbox, facts.evidence.graceSeconds)
        : await criBypass(runtime, sandbox);
    if (!how) return [];
    return [
      {
        code: "bypassed-cni",
        id: sandbox.id,
        pod: sandbox.pod,
        message: "a running pod got no address from CNI",
        evidence: [`${describeRuntime(runtime)} ${how}`, "it has no record, cached result, lease or rule"],
        fix: "restore the CNI options of the kubelet or its runtime, then delete the pod",
      },
    ];
  }
  const checks = facts.listings.flatMap((runtime) =>
    runtime.sandboxes
      .filter(
        ({ id, state }) =>
          state === "running" && !hasTrace(id) && (runtime.protocol === "Docker" || !isListedByDocker(id)),
      )
      .map((sandbox) => orUnchecked("bypassed-cni", () => check(runtime, sandbox))),
  );
  return (await Promise.all(checks)).flat();
};

function dockerBypass({ networkMode, createdMs = 0 }: Sandbox, graceSeconds: number): string | undefined {
  if (networkMode === undefined || networkMode === "host" || networkMode.startsWith("container:")) return undefined;
  // The pause container starts without a network, and its ADD follows.
  const isStarting = networkMode === "none" && Date.now() - createdMs < graceSeconds * 1000;
  return isStarting ? undefined : `runs it in network mode ${networkMode}`;
}

async function criBypass({ socket }: RuntimeAnswer, { id }: Sandbox): Promise<string | undefined> {
  const { onHostNetwork, address } = await withTimeout(STATUS_TIMEOUT_MS, (signal) =>
    sandboxNetwork(socket, id, signal),
  );
  return onHostNetwork ? undefined : `gives it ${address || "no address"}, off the host network`;
}
