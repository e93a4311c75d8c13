import { deadlineIn } from "../../host/clock.ts";
import type { Store } from "../../store/store.ts";
import { type Address, type Page, probePage, servePages } from "../http.ts";
import type { Exporter, RoundReport } from "./exporter.ts";
import { CONTENT_TYPE, collectMetrics } from "./prometheus.ts";

/** Serves /metrics, /readyz, and /healthz for as long as a round ends every `patienceMs`. Resolves once it listens. */
export async function metricsServer(address: Address, store: Store, patienceMs: number) {
  let latest: RoundReport | undefined;
  let patience = deadlineIn(patienceMs);
  const listening = await servePages(address, {
    "/healthz": () => probePage(patience() > 0 ? undefined : "no round has ended lately"),
    "/readyz": () => (latest ? readiness(latest) : probePage("no round has ended yet")),
    "/metrics": async () => {
      const body = await collectMetrics(latest?.store ?? store, latest?.status).metrics();
      return { status: 200, body, type: CONTENT_TYPE };
    },
  });
  const roundEnded: Exporter["roundEnded"] = (report) => {
    latest = report;
    patience = deadlineIn(patienceMs);
  };
  return { roundEnded, listening };
}

/** A rollout stops at a pod that is not ready, so this asks whether our own release works here, not whether the node is well. */
function readiness({ problems, status }: RoundReport): Page {
  const failure = problems.find(({ code }) => code === "install-failed" || code === "cut-short");
  if (failure || !status) return probePage(failure?.message ?? "the round broke off");
  const { protection, unread } = status;
  if (protection.state === "unprotected") return probePage(protection.reason);
  if (protection.state === "protected" || (unread && protection.state !== "needless")) return probePage(unread);
  return { status: 200, body: `ok, ${protection.reason}\n` };
}
