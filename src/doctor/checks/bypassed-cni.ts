import { withTimeout } from "../../runtimes/ask.ts";
import { sandboxNetwork } from "../../runtimes/cri.ts";
import { describeRuntime, type RuntimeAnswer, type Sandbox } from "../../runtimes/sandbox.ts";
import type { Survey } from "../../sweep/survey.ts";
import { factsOf } from "../../verdict/facts.ts";
import type { Finding } from "../findings.ts";

const STATUS_TIMEOUT_MS = 3000;

export function unreachableFindings(answers: RuntimeAnswer[]): Finding[] {
  return answers.flatMap((answer): Finding[] => {
    if (answer.outcome !== "failed") return [];
    const fix = "start the runtime, or name the right socket with --runtime-endpoint";
    return [
      {
        code: "runtime-unreachable",
        message: `${describeRuntime(answer)} does not answer`,
        evidence: [answer.why],
        fix,
      },
    ];
  });
}

/** One check for each running pod sandbox of which CNI has left no trace. */
export function bypassChecks({ evidence, judgements }: Survey): (() => Promise<Finding[]>)[] {
  const facts = factsOf(evidence);
  const owners = new Set(judgements.map(({ owner }) => owner.id));
  const hasTrace = (id: string) => owners.has(id) || facts.recordsOf(id).length + facts.cacheOf(id).length > 0;
  const listed = evidence.runtimes.flatMap((answer) => (answer.outcome === "listed" ? answer : []));
  // cri-dockerd lists Docker's sandboxes again, and Docker's own answer needs no further call.
  const inDocker = new Set(
    listed.flatMap(({ protocol, sandboxes }) => (protocol === "docker" ? sandboxes.map(({ id }) => id) : [])),
  );

  return listed.flatMap((answer) =>
    answer.sandboxes
      .filter(
        ({ id, state }) => state === "running" && !hasTrace(id) && (answer.protocol === "docker" || !inDocker.has(id)),
      )
      .map((sandbox) => async (): Promise<Finding[]> => {
        const how =
          answer.protocol === "docker"
            ? dockerBypass(sandbox, evidence.graceSeconds)
            : await criBypass(answer, sandbox);
        if (!how) return [];
        return [
          {
            code: "bypassed-cni",
            id: sandbox.id,
            pod: sandbox.pod,
            message: "a running pod got no address from CNI",
            evidence: [`${describeRuntime(answer)} ${how}`, "it has no record, cached result, lease or rule"],
            fix: "restore the CNI options of the kubelet or its runtime, then delete the pod",
          },
        ];
      }),
  );
}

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
