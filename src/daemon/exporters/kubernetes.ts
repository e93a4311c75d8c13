// Events and conditions. They are sent between rounds, so no state of the API server can delay a sweep.

import { identityOf } from "../../doctor/findings.ts";
import { deadlineIn, sleep } from "../../host/clock.ts";
import { attemptAsync } from "../../host/failure.ts";
import type { Api } from "../../kube/api.ts";
import { type Condition, type ConditionTarget, conditionWriter, removeLeftCondition } from "../../kube/condition.ts";
import { eventRecorder } from "../../kube/events.ts";
import type { Exporter } from "./exporter.ts";
import { changeNotices, conditionOf, findingNotices } from "./notices.ts";

/** A pod in the middle of starting or stopping can look like a finding, but not for so long. */
const LASTING_MS = 3000;
const RETRY_MS = 5000;

export interface Wanted {
  events?: boolean;
  conditions: ConditionTarget[];
  /** Takes off the Node's condition that an earlier pod has left. */
  clearsNode?: boolean;
}

export function kubernetesExporter(stopped: AbortSignal, api: Api, node: string, wanted: Wanted): Exporter {
  const recorder = eventRecorder(api, node);
  let firstSeen = new Map<string, number>();
  let condition: Condition | undefined;
  let { clearsNode } = wanted;
  const senders = [
    ...(wanted.events ? [inBackground("send Events", recorder.flush)] : []),
    ...wanted.conditions.map((target) => {
      const write = conditionWriter(api, target);
      // A pod that stops may be about to take the condition off.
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

/** Runs `send` one at a time, once more if it was started meanwhile, and not too soon after a failure. */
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
