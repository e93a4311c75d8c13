import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { attemptAsync } from "../../host/attempt.ts";
import { CONTENT_TYPE, collectMetrics, type Snapshot } from "./prometheus.ts";

export interface Status {
  dataDir: string;
  snapshot?: Snapshot;
  isHealthy(): boolean;
}

/** Serves /metrics and /healthz. Resolves with the address once it listens. */
export function serve(address: { host?: string; port: number }, status: Status): Promise<AddressInfo | string | null> {
  const server = createServer(async (request, response) => {
    const answer = (code: number, body: string, type = "text/plain") =>
      response.writeHead(code, { "content-type": type }).end(body);
    const [path] = (request.url ?? "").split("?");
    if (path === "/healthz")
      return status.isHealthy() ? answer(200, "ok\n") : answer(503, "no round has ended lately\n");
    if (path !== "/metrics") return answer(404, "see /metrics and /healthz\n");
    const metrics = await attemptAsync(() => collectMetrics(status.dataDir, status.snapshot).metrics());
    return metrics.ok ? answer(200, metrics.value, CONTENT_TYPE) : answer(500, `${metrics.why}\n`);
  });
  return new Promise((resolve, reject) => server.on("error", reject).listen(address, () => resolve(server.address())));
}
