// The small HTTP server behind /healthz, /readyz and /metrics.

import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { attemptAsync } from "../host/failure.ts";

export interface Address {
  host?: string;
  port: number;
}

export interface Page {
  status: number;
  body: string;
  type?: string;
}

export const probePage = (fault?: string): Page => ({ status: fault ? 503 : 200, body: `${fault ?? "ok"}\n` });

/** Resolves once it listens. */
export function servePages(address: Address, pages: Record<string, () => Page | Promise<Page>>) {
  const byPath = new Map(Object.entries(pages));
  const notFound = (): Page => ({ status: 404, body: `see ${[...byPath.keys()].join(", ")}\n` });
  const server = createServer(async (request, response) => {
    const made = await attemptAsync(async () => (byPath.get(request.url?.split("?")[0] ?? "") ?? notFound)());
    const page: Page = made.ok ? made.value : { status: 500, body: `${made.error.message}\n` };
    response.writeHead(page.status, { "content-type": page.type ?? "text/plain" }).end(page.body);
  });
  return new Promise<AddressInfo | string | null>((resolve, reject) =>
    server.on("error", reject).listen(address, () => resolve(server.address())),
  );
}
