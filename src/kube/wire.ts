// Decodes lists and watches in protobuf, which kube-proxy also uses. JSON would cost the server more bytes and more
// time. Each object gets the shape of its JSON, so that one schema checks both.
// Field numbers are those of generated.proto in kubernetes/api and kubernetes/apimachinery.

import { type Fields, fieldsOf } from "../host/protobuf.ts";

export const PROTOBUF = "application/vnd.kubernetes.protobuf";
const MOST_EVENT_MIB = 8;
const LENGTH_BYTES = 4;
const ENVELOPE = "k8s\0";

interface WatchEvent {
  type: string;
  object: Fields;
}

const unwrapped = (bytes: Uint8Array) => fieldsOf(bytes.subarray(ENVELOPE.length)).message(2);

export async function* eventsIn(stream: AsyncIterable<Uint8Array>): AsyncGenerator<WatchEvent> {
  let unread = Buffer.alloc(0);
  for await (const chunk of stream) {
    unread = Buffer.concat([unread, chunk]);
    while (unread.length >= LENGTH_BYTES && unread.length >= LENGTH_BYTES + unread.readUInt32BE()) {
      const end = LENGTH_BYTES + unread.readUInt32BE();
      const event = fieldsOf(unread.subarray(LENGTH_BYTES, end));
      yield { type: event.text(1), object: unwrapped(event.message(2).bytes(1)) };
      unread = unread.subarray(end);
    }
    requireEventSize(unread.length);
  }
}

/** The limit is generous: by default etcd stores no object of over 1.5 MiB. */
export function requireEventSize(bytes: number): void {
  if (bytes > MOST_EVENT_MIB * 2 ** 20) throw new Error(`an event is larger than ${MOST_EVENT_MIB} MiB`);
}

const textAt = (fields: Fields, field: number) => fields.text(field) || undefined;
const flagAt = (fields: Fields, field: number) => (fields.has(field) ? fields.number(field) !== 0n : undefined);
const numberAt = (fields: Fields, field: number) => Number(fields.number(field)) || undefined;
const namesAt = (fields: Fields, field: number) => fields.messages(field).map((each) => ({ name: each.text(1) }));
const portOf = (port: Fields) => ({ protocol: textAt(port, 2), port: numberAt(port, 3) });

export const versionOf = (object: Fields): string => object.message(1).text(6);

function metadataOf(object: Fields) {
  const metadata = object.message(1);
  const labels = Object.fromEntries(metadata.messages(11).map((pair) => [pair.text(1), pair.text(2)]));
  return { name: metadata.text(1), namespace: metadata.text(3), resourceVersion: versionOf(object), labels };
}

export function pageFrom(bytes: Uint8Array, itemFrom: (object: Fields) => unknown): unknown {
  const list = unwrapped(bytes);
  const metadata = { resourceVersion: textAt(list.message(1), 2), continue: textAt(list.message(1), 3) };
  return { metadata, items: list.messages(2).map(itemFrom) };
}

export function serviceFrom(object: Fields): unknown {
  const spec = object.message(2);
  const ingress = object.message(3).message(1).messages(1);
  return {
    metadata: metadataOf(object),
    spec: {
      ports: spec.messages(1).map((port) => ({ ...portOf(port), name: textAt(port, 1), nodePort: numberAt(port, 5) })),
      clusterIP: textAt(spec, 3),
      type: textAt(spec, 4),
      externalIPs: spec.texts(5),
      sessionAffinity: textAt(spec, 7),
      externalTrafficPolicy: textAt(spec, 11),
      clusterIPs: spec.texts(18),
      internalTrafficPolicy: textAt(spec, 22),
    },
    status: { loadBalancer: { ingress: ingress.map((each) => ({ ip: textAt(each, 1), ipMode: textAt(each, 3) })) } },
  };
}

export function sliceFrom(object: Fields): unknown {
  const endpointOf = (endpoint: Fields) => {
    const conditions = endpoint.message(2);
    const hints = endpoint.message(8);
    return {
      addresses: endpoint.texts(1),
      conditions: { ready: flagAt(conditions, 1), serving: flagAt(conditions, 2), terminating: flagAt(conditions, 3) },
      nodeName: textAt(endpoint, 6),
      hints: { forZones: namesAt(hints, 1), forNodes: namesAt(hints, 2) },
    };
  };
  return {
    metadata: metadataOf(object),
    endpoints: object.messages(2).map(endpointOf),
    ports: object.messages(3).map((port) => ({ ...portOf(port), name: port.has(1) ? port.text(1) : undefined })),
    addressType: object.text(4),
  };
}
