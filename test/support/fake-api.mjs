// Usage: fake-api.mjs DIR. An API server for injected faults and for sizes that no test cluster reaches. It serves what
// DIR/state.json says, and notes each request in DIR/requests.jsonl.
import { appendFileSync, readFileSync } from "node:fs";
import { createServer } from "node:https";
import { Readable } from "node:stream";
import { text } from "node:stream/consumers";

const dir = process.argv[2];
let [state, version, pages] = [];

function* spaces() {
  for (;;) yield Buffer.alloc(2 ** 20, " ");
}

function listOf(items, query) {
  const name = /service-name=([^,]+)/.exec(query.get("labelSelector"))?.[1];
  const own = /metadata.name=([^,]+)/.exec(query.get("fieldSelector"))?.[1];
  const chosen = items.filter(
    ({ metadata }) =>
      (!name || metadata.labels["kubernetes.io/service-name"] === name) && (!own || metadata.name === own),
  );
  const start = Number(query.get("continue"));
  const end = start + (state.pageSize ?? Number(query.get("limit")));
  const metadata = { resourceVersion: "1", continue: end < chosen.length ? String(end) : undefined };
  return JSON.stringify({ metadata, items: chosen.slice(start, end) });
}

const itemsOf = (objects, plural) => (plural === "nodes" ? objects.node && [objects.node] : objects[plural]);

/** Follows the first object of a kind. As on a real server, a watch that is open goes on when its account is gone. */
function follow(plural, response) {
  response.flushHeaders();
  let known;
  const timer = setInterval(() => {
    const objects = JSON.parse(readFileSync(`${dir}/state.json`, "utf8"));
    if (objects.cutsWatches) return response.destroy();
    const [object] = itemsOf(objects, plural);
    const event = object ? { type: "MODIFIED", object } : { type: "DELETED", object: known };
    if (JSON.stringify(object) !== JSON.stringify(known)) response.write(`${JSON.stringify(event)}\n`);
    known = object;
  }, 50);
  response.on("close", () => clearInterval(timer));
}

async function serve(request, response) {
  const current = readFileSync(`${dir}/version`, "utf8");
  if (current !== version)
    [state, version, pages] = [JSON.parse(readFileSync(`${dir}/state.json`, "utf8")), current, new Map()];
  const { method, url, headers } = request;
  const { pathname, searchParams: query } = new URL(url, "https://api");
  const body = await text(request);
  const fault =
    headers.authorization === `Bearer ${state.token}` ? new RegExp(state.faultAt).test(url) && state.fault : 401;
  appendFileSync(
    `${dir}/requests.jsonl`,
    `${JSON.stringify({ method, url, fault, body: body && JSON.parse(body) })}\n`,
  );

  const plural = pathname.split("/").at(-1);
  if (!fault && query.has("watch") && ["nodes", "configmaps"].includes(plural)) return follow(plural, response);
  if (fault === "hang" || (!fault && query.has("watch"))) return response.flushHeaders();
  if (fault === "cut")
    return response.writeHead(200, { "content-length": 99 }).write('{"items":[', () => response.destroy());
  if (fault === "endless") return Readable.from(spaces()).pipe(response);
  if (fault === "pages")
    return response.end(
      JSON.stringify({ metadata: { resourceVersion: "1", continue: `${query.get("continue")}+` }, items: [] }),
    );
  if (fault === "empty") return response.end("{}");
  if (fault) return response.writeHead(fault).end(JSON.stringify({ message: "the test says no" }));
  if (method !== "GET") return response.end(JSON.stringify({ status: {} }));
  if (pathname === `/api/v1/nodes/${state.node?.metadata.name}`) return response.end(JSON.stringify(state.node));
  const items = itemsOf(state, plural);
  if (!items) return response.writeHead(404).end(JSON.stringify({ message: "not found" }));
  if (!pages.has(url)) pages.set(url, listOf(items, query));
  response.end(pages.get(url));
}

const tls = { key: readFileSync(`${dir}/api.key`), cert: readFileSync(`${dir}/api.crt`) };
createServer(tls, serve).listen(6443, "127.0.0.1", () => console.log("listening"));
