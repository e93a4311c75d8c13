import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { attemptAsync } from "../../host/attempt.ts";
import { deadlineIn } from "../../host/clock.ts";
import type { Store } from "../../store/store.ts";
import type { Exporter, RoundReport } from "./exporter.ts";
import { CONTENT_TYPE, collectMetrics } from "./prometheus.ts";

/** Serves /metrics, and /healthz for as long as a round ends every `patienceMs`. Resolves once it listens. */
export function metricsServer(address: { host?: string; port: number }, store: Store, patienceMs: number) {
  let latest: Omit<RoundReport, "outcome"> = { store };
  let patience = deadlineIn(patienceMs);
  const server = createServer(async (request, response) => {
    const answer = (code: number, body: string, type = "text/plain") =>
      response.writeHead(code, { "content-type": type }).end(body);
    const [path] = (request.url ?? "").split("?");
    if (path === "/healthz") return patience() > 0 ? answer(200, "ok\n") : answer(503, "no round has ended lately\n");
    if (path !== "/metrics") return answer(404, "see /metrics and /healthz\n");
    const metrics = await attemptAsync(() => collectMetrics(latest.store, latest.snapshot).metrics());
    return metrics.ok ? answer(200, metrics.value, CONTENT_TYPE) : answer(500, `${metrics.why}\n`);
  });
  const roundEnded = (report: RoundReport) => {
    latest = report;
    patience = deadlineIn(patienceMs);
  };
  return new Promise<Exporter & { listening: AddressInfo | string | null }>((resolve, reject) =>
    server.on("error", reject).listen(address, () => resolve({ roundEnded, listening: server.address() })),
  );
}
