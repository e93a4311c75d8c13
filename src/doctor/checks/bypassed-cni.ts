import { isFromFuture } from "../../host/boot-stamp.ts";
import { describeRuntime, type Sandbox } from "../../runtimes/runtime.ts";
import type { Listed } from "../../verdict/indexes.ts";
import type { Survey } from "../../verdict/inquiry.ts";
import type { Finding } from "../findings.ts";
import { needing, withReading } from "../snapshot.ts";

/** The running pod sandboxes of which CNI has left no trace. */
export function untracedSandboxes({ facts, judgements }: Survey): Listed[] {
  const owners = new Set(judgements.map(({ owner }) => owner.id));
  const hasTrace = (id: string) => owners.has(id) || facts.recordsOf(id).length + facts.cacheOf(id).length > 0;
  // cri-dockerd lists Docker's sandboxes again, and Docker's own answer needs no further call.
  const isListedByDocker = (id: string) => facts.listedAs(id).some(({ runtime }) => runtime.protocol === "Docker");
  return facts.listings.flatMap((runtime) =>
    runtime.sandboxes
      .filter(({ id, state }) => state === "running" && !hasTrace(id))
      .filter(({ id }) => runtime.protocol === "Docker" || !isListedByDocker(id))
      .map((sandbox) => ({ runtime, sandbox })),
  );
}

export const checkBypassedCni = needing(["sandboxNetworks"], (survey, { sandboxNetworks }) =>
  untracedSandboxes(survey).flatMap(({ runtime, sandbox }) => {
    const finding = (how: string): Finding => ({
      code: "bypassed-cni",
      id: sandbox.id,
      pod: sandbox.pod,
      message: "a running pod got no address from CNI",
      evidence: [`${describeRuntime(runtime)} ${how}`, "it has no record, cached result, lease or rule"],
      fix: "restore the CNI options of the kubelet or its runtime, then delete the pod",
    });
    if (runtime.protocol === "Docker")
      return bypassesCni(sandbox, survey) ? finding(`runs it in network mode ${sandbox.networkMode}`) : [];
    return withReading("bypassed-cni", sandboxNetworks[sandbox.id], ({ onHostNetwork, address }) =>
      onHostNetwork ? [] : [finding(`gives it ${address || "no address"}, off the host network`)],
    );
  }),
);

function bypassesCni({ networkMode, createdMs = 0 }: Sandbox, { facts: { now, evidence } }: Survey): boolean {
  if (networkMode === undefined || networkMode === "host" || networkMode.startsWith("container:")) return false;
  // The pause container starts without a network, and its ADD follows. It may be newer than the survey's clock.
  const ageMs = Math.max(0, Date.parse(now.time) - createdMs);
  return networkMode !== "none" || ageMs >= evidence.graceSeconds * 1000 || isFromFuture(createdMs, now);
}
