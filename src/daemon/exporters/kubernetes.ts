// Reports to Kubernetes with Events and conditions. They are sent in the background, so the API server cannot delay a
// sweep.

import { identityOf } from "../../doctor/findings.ts";
import { deadlineIn, sleep } from "../../host/clock.ts";
import { attemptAsync } from "../../host/failure.ts";
import type { Api } from "../../kube/api.ts";
import { type Condition, type ConditionTarget, conditionWriter, removeLeftCondition } from "../../kube/condition.ts";
import { eventRecorder } from "../../kube/events.ts";
import type { Exporter } from "./exporter.ts";
import { changeNotices, conditionOf, findingNotices } from "./notices.ts";

/** A finding is reported once it has lasted this long. A pod that is starting or stopping can cause a shorter one. */
const LASTING_MS = 3000;
const RETRY_MS = 5000;

export interface KubernetesOutputs {
  events?: boolean;
  conditions: ConditionTarget[];
  /** Removes the Node's condition if an earlier pod has left one. */
  clearsNode?: boolean;
}

export function kubernetesExporter(stopped: AbortSignal, api: Api, node: string, outputs: KubernetesOutputs): Exporter {
  const recorder = eventRecorder(api, node);
  let firstSeen = new Map<string, number>();
  let condition: Condition | undefined;
  let { clearsNode } = outputs;
  const senders = [
    ...(outputs.events ? [inBackground("send Events", recorder.flush)] : []),
    ...outputs.conditions.map((target) => {
      const write = conditionWriter(api, target);
      // No write after the stop, because this pod may be about to remove the condition.
      return inBackground(
        `set the ${target.kind} condition`,
        async () => condition && !stopped.aborted && write(condition),
      );
    }),
    inBackground("take the condition off the Node", async () => {
      if (clearsNode) await removeLeftCondition(api, node);
      clearsNode = false;
    }),
  ];

  return {
    roundEnded({ status, journalled, problems }) {
      const findings = status?.findings ?? [];
      const now = performance.now();
      const since = (identity: string) => firstSeen.get(identity) ?? now;
      const lasting = findings.filter((finding) => now - since(identityOf(finding)) >= LASTING_MS);
      // A round that broke off has not shown that any finding is over.
      if (status) {
        firstSeen = new Map(findings.map(identityOf).map((identity) => [identity, since(identity)]));
        recorder.hold(findingNotices(lasting));
      }
      for (const { notice, time } of changeNotices(journalled)) recorder.record(notice, time);
      const doubt = status ? status.doubt : problems.find(({ code }) => code === "cut-short")?.message;
      condition = conditionOf(findings, lasting, doubt, status?.protection) ?? condition;
      for (const { start } of senders) void start();
    },
    trouble: () => senders.flatMap(({ failure }) => failure() ?? []).join("; ") || undefined,
  };
}

/** Runs one `send` at a time. A `start` during a run causes one more run, and a failure delays the next. */
function inBackground(what: string, send: () => Promise<unknown>) {
  let isRunning = false;
  let isWanted = false;
  let pause = deadlineIn(0);
  let failure: string | undefined;
  return {
    failure: () => failure,
    async start() {
      isWanted = true;
      if (isRunning) return;
      isRunning = true;
      while (isWanted) {
        await sleep(pause());
        isWanted = false;
        const sent = await attemptAsync(send);
        failure = sent.ok ? undefined : `cannot ${what}: ${sent.error.message}`;
        pause = deadlineIn(sent.ok ? 0 : RETRY_MS);
      }
      isRunning = false;
    },
  };
}
