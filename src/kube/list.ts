// Reads objects from the API. A list is either complete or an error, so a failure never looks like a small cluster.

import * as z from "zod/mini";
import type { Fields } from "../host/protobuf.ts";
import { decode, nullableText, validate } from "../host/schema.ts";
import { type Api, wholeBodyOf } from "./api.ts";
import { type ClusterState, KINDS, type Node, node, objectKey, serviceKeyOf, sliceSelectorFor } from "./objects.ts";
import { HTTP, isRefusal, unlessRefused } from "./refusal.ts";
import { PROTOBUF, pageFrom } from "./wire.ts";

const PAGE_ITEMS = 500;
const MOST_PAGES = 200;
const MOST_LIST_MIB = 160;
const MOST_STARTS = 3;
/** For more Services than this, two whole lists put less load on the server than single reads. */
const MOST_SINGLE_READS = 20;

export interface ResourceKind<Item> {
  group: string;
  plural: string;
  labels: string;
  schema: z.ZodMiniType<Item>;
  /** If set, protobuf is requested. That is cheaper for the server, but slower to decode here than JSON. */
  fromWire?(object: Fields): unknown;
  /** The time limit for each page of a list. */
  timeoutMs?: number;
}

export function apiPathOf(
  { group, plural, labels }: ResourceKind<unknown>,
  query: Record<string, string>,
  namespace?: string,
) {
  const scope = namespace ? `/namespaces/${encodeURIComponent(namespace)}` : "";
  return `${group}${scope}/${plural}?${new URLSearchParams({ labelSelector: labels, ...query })}`;
}

export async function listAll<Item>(
  api: Api,
  kind: ResourceKind<Item>,
  query: Record<string, string> = {},
  namespace?: string,
) {
  const page = z.object({
    metadata: z.object({ resourceVersion: z.string(), continue: nullableText() }),
    items: z.nullable(z.array(kind.schema)),
  });
  const { fromWire, timeoutMs } = kind;
  let bytes = 0;
  const readPage = (path: string) =>
    api.exchange({ path, timeoutMs, accept: fromWire && `${PROTOBUF}, application/json` }, async (response) => {
      const body = await wholeBodyOf(response);
      bytes += body.length;
      if (bytes > MOST_LIST_MIB * 2 ** 20) throw new Error(`its pages are larger than ${MOST_LIST_MIB} MiB together`);
      const isProtobuf = fromWire && response.headers["content-type"] === PROTOBUF;
      return isProtobuf ? validate(page, pageFrom(body, fromWire)) : decode(page, body.toString());
    });
  async function readAllPages() {
    const pages: Item[][] = [];
    bytes = 0;
    const { resourceVersion, ...selectors } = query;
    for (let next = query; ; ) {
      const { metadata, items } = await readPage(apiPathOf(kind, { ...next, limit: `${PAGE_ITEMS}` }, namespace));
      pages.push(items ?? []);
      if (!metadata.continue) return { items: pages.flat(), version: metadata.resourceVersion };
      if (metadata.continue === next.continue) throw new Error(`the API server repeats a page of ${kind.plural}`);
      if (pages.length === MOST_PAGES) throw new Error(`the API server has over ${MOST_PAGES} pages of ${kind.plural}`);
      next = { ...selectors, continue: metadata.continue };
    }
  }
  for (let starts = 1; ; starts++) {
    try {
      return await readAllPages();
    } catch (error) {
      // 410 Gone: the server no longer has the version that the first page came from, so the list starts again.
      if (!isRefusal(error, HTTP.gone) || starts === MOST_STARTS) throw error;
    }
  }
}

export async function readNode(api: Api, name: string): Promise<Node> {
  const found = await unlessRefused(
    HTTP.notFound,
    api.call({ path: `/api/v1/nodes/${encodeURIComponent(name)}` }, node),
  );
  // The name decides which endpoints are local, so a guess would give false alarms.
  if (!found) throw new Error(`the cluster has no Node ${name}; give this node's name with --node-name`);
  return found;
}

export async function readCluster(api: Api, nodeName: string): Promise<ClusterState> {
  const [node, services, slices] = await Promise.all([
    readNode(api, nodeName),
    listAll(api, KINDS.services),
    listAll(api, KINDS.slices),
  ]);
  return { node, services: services.items, slices: slices.items };
}

/** `state`, with the Node and these Services as they are now. */
export async function readAgain(api: Api, state: ClusterState, keys: string[]): Promise<ClusterState> {
  // A key that is not NAMESPACE/NAME belongs to rules whose Service is unknown, so all Services are read.
  if (keys.length > MOST_SINGLE_READS || !keys.every((key) => /^[\w-]+\/[\w-]+$/.test(key)))
    return readCluster(api, state.node.name);
  const services = state.services.filter((each) => !keys.includes(objectKey(each)));
  const slices = state.slices.filter((each) => !keys.includes(serviceKeyOf(each)));
  for (const key of keys) {
    const [namespace, name = ""] = key.split("/");
    const labelSelector = `${KINDS.slices.labels},${sliceSelectorFor(name)}`;
    services.push(...(await listAll(api, KINDS.services, { fieldSelector: `metadata.name=${name}` }, namespace)).items);
    slices.push(...(await listAll(api, KINDS.slices, { labelSelector }, namespace)).items);
  }
  return { node: await readNode(api, state.node.name), services, slices };
}
