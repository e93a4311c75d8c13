import { isFromFuture } from "../../host/boot-stamp.ts";
import { describeRuntime, type Sandbox } from "../../runtimes/runtime.ts";
import { untracedSandboxes } from "../../verdict/cni-use.ts";
import type { Survey } from "../../verdict/inquiry.ts";
import { needing, withReading } from "../check.ts";
import type { Finding } from "../findings.ts";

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
