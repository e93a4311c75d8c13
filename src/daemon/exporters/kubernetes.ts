// Reports to Kubernetes with Events, conditions and the report for `ledger status`. They are sent in the background, so the API server cannot delay a
// sweep.

import { identityOf } from "../../doctor/findings.ts";
import { deadlineIn, sleep } from "../../host/clock.ts";
import { attemptAsync } from "../../host/failure.ts";
import type { Api } from "../../kube/api.ts";
import {
  type Condition,
  conditionWriter,
  hasCondition,
  nodeTarget,
  podTarget,
  removeLeftCondition,
} from "../../kube/condition.ts";
import { eventRecorder } from "../../kube/events.ts";
import type { ClusterNode } from "../../kube/nodes.ts";
import { reportTextOf, writeReport } from "../../kube/nodes.ts";
import type { ObjectName } from "../../kube/objects.ts";
import { LASTING_SECONDS } from "../outages.ts";
import type { Exporter } from "./exporter.ts";
import { changeNotices, conditionOf, findingNotices, labelNotices } from "./notices.ts";
import type { ReportOptions } from "./report.ts";
import { reportOf } from "./report.ts";

const RETRY_MS = 5000;

export interface KubernetesOutputs {
  events?: boolean;
  nodeCondition?: boolean;
  podCondition?: ObjectName;
  report?: ReportOptions;
  /** The Node as it is now, if the watch follows it. */
  ownNode?(): ClusterNode | undefined;
}

export function kubernetesExporter(stopped: AbortSignal, api: Api, node: string, outputs: KubernetesOutputs): Exporter {
  const { events, nodeCondition, podCondition, ownNode } = outputs;
  const recorder = eventRecorder(api, node);
  let firstSeen = new Map<string, number>();
  let condition: Condition | undefined;
  let report: string | undefined;

  function isOnNode(): boolean | undefined {
    const own = ownNode?.();
    return own && hasCondition(own);
  }
  const writers = {
    node: conditionWriter(api, nodeTarget(node), () => isOnNode() === false),
    pod: podCondition && conditionWriter(api, podTarget(podCondition)),
  };
  /** Nothing is written after the stop, because this pod may be about to remove it. */
  const untilStopped = (what: string, write: () => Promise<unknown> | undefined) =>
    inBackground(what, async () => stopped.aborted || write());
  const reporter = untilStopped("report to the Node", async () => {
    const own = ownNode?.();
    if (report && own && reportTextOf(own) !== report) await writeReport(api, node, report);
  });
  const senders = [
    reporter,
    inBackground("send Events", async () => events && recorder.flush()),
    untilStopped("set the pod condition", () => condition && writers.pod?.(condition)),
    nodeCondition
      ? untilStopped("set the node condition", () => condition && writers.node(condition))
      : untilStopped("take the condition off the Node", async () => isOnNode() && removeLeftCondition(api, node)),
  ];

  return {
    roundEnded(round) {
      const { status, journalled, problems } = round;
      const findings = status?.findings ?? [];
      const now = performance.now();
      const since = (identity: string) => firstSeen.get(identity) ?? now;
      const lasting = findings.filter((finding) => now - since(identityOf(finding)) >= LASTING_SECONDS * 1000);
      // A round that broke off has not shown that any finding is over.
      if (status) {
        firstSeen = new Map(findings.map(identityOf).map((identity) => [identity, since(identity)]));
        recorder.hold(new Map([...findingNotices(lasting), ...labelNotices(ownNode?.())]));
      }
      for (const { notice, time } of changeNotices(journalled)) recorder.record(notice, time);
      const doubt = status ? status.doubt : problems.find(({ code }) => code === "cut-short")?.message;
      condition = conditionOf(findings, lasting, doubt, status?.protection) ?? condition;
      report = (outputs.report && JSON.stringify(reportOf(round, lasting, outputs.report))) ?? report;
      for (const { start } of senders) void start();
    },
    trouble: () => senders.flatMap(({ failure }) => failure() ?? []).join("; ") || undefined,
    whyOutOfTouch() {
      const own = ownNode?.();
      if (!outputs.report || (report && own && reportTextOf(own) === report)) return undefined;
      return reporter.failure() ?? "its report is not on the Node yet";
    },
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
