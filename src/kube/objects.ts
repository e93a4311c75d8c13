// The parts of Services, EndpointSlices and the Node that decide kube-proxy's rules.

import * as z from "zod/mini";
import { canonicalAddress, canonicalCidr } from "../cni/address.ts";

const SERVICE_NAME = "kubernetes.io/service-name";
const PROXY_NAME = "service.kubernetes.io/service-proxy-name";
const ZONE = "topology.kubernetes.io/zone";

const text = z.nullish(z.string());
const flag = z.nullish(z.boolean());
const listOf = <Item extends z.ZodMiniType>(item: Item) => z.nullish(z.array(item));
const names = listOf(z.object({ name: z.string() }));

const metadata = z.object({
  name: z.string(),
  namespace: z.string(),
  resourceVersion: text,
  labels: z.nullish(z.object({ [SERVICE_NAME]: text, [PROXY_NAME]: text })),
});

export const service = z.object({
  metadata,
  spec: z.object({
    type: text,
    clusterIP: text,
    clusterIPs: listOf(z.string()),
    externalIPs: listOf(z.string()),
    externalTrafficPolicy: text,
    internalTrafficPolicy: text,
    sessionAffinity: text,
    ports: listOf(z.object({ name: text, protocol: text, port: z.int(), nodePort: z.nullish(z.int()) })),
  }),
  status: z.nullish(
    z.object({ loadBalancer: z.nullish(z.object({ ingress: listOf(z.object({ ip: text, ipMode: text })) })) }),
  ),
});
export type Service = z.output<typeof service>;

export const slice = z.object({
  metadata,
  addressType: z.string(),
  ports: listOf(z.object({ name: text, protocol: text, port: z.nullish(z.int()) })),
  endpoints: listOf(
    z.object({
      addresses: z.array(z.string()),
      conditions: z.nullish(z.object({ ready: flag, serving: flag, terminating: flag })),
      nodeName: text,
      hints: z.nullish(z.object({ forZones: names, forNodes: names })),
    }),
  ),
});
export type Slice = z.output<typeof slice>;

/** The minor version, such as 34 for v1.34.3. */
export const minorOf = (version?: string | null): number | undefined =>
  Number(/^v1\.(\d+)/.exec(version ?? "")?.[1]) || undefined;

export const node = z.pipe(
  z.object({
    metadata: z.object({ name: z.string(), labels: z.nullish(z.object({ [ZONE]: text })) }),
    spec: z.object({ podCIDR: text, podCIDRs: listOf(z.string()) }),
    status: z.nullish(z.object({ nodeInfo: z.nullish(z.object({ kubeletVersion: text })) })),
  }),
  z.transform(({ metadata, spec, status }) => ({
    name: metadata.name,
    kubeletMinor: minorOf(status?.nodeInfo?.kubeletVersion),
    zone: metadata.labels?.[ZONE] ?? undefined,
    podCidrs: (spec.podCIDRs ?? [spec.podCIDR ?? ""]).flatMap((cidr) => canonicalCidr(cidr) ?? []),
  })),
);
export type Node = z.output<typeof node>;

export interface ClusterState {
  node: Node;
  services: Service[];
  slices: Slice[];
}

/** The API path of each kind, and the label selector with which kube-proxy watches it. */
export const KINDS = {
  services: { group: "/api/v1", plural: "services", schema: service, labels: `!${PROXY_NAME}` },
  slices: {
    group: "/apis/discovery.k8s.io/v1",
    plural: "endpointslices",
    schema: slice,
    labels: `!${PROXY_NAME},!service.kubernetes.io/headless`,
  },
};

export const sliceSelectorFor = (serviceName: string): string => `${SERVICE_NAME}=${serviceName}`;

export interface ObjectName {
  namespace: string;
  name: string;
}

export interface Named {
  metadata: { namespace?: string; name: string };
}

/** As `namespace/name`. */
export const objectKey = ({ metadata }: Named): string => `${metadata.namespace}/${metadata.name}`;
export const serviceKeyOf = ({ metadata }: Slice): string => `${metadata.namespace}/${metadata.labels?.[SERVICE_NAME]}`;

export const addressesIn = (written: (string | null | undefined)[] | null | undefined): string[] =>
  (written ?? []).flatMap((each) => canonicalAddress(each ?? "") ?? []);

/** Empty for a Service that kube-proxy ignores: a headless one, an ExternalName, or another proxy's. */
export const clusterIpsOf = ({ metadata, spec }: Service): string[] =>
  spec.type === "ExternalName" || metadata.labels?.[PROXY_NAME] != null
    ? []
    : addressesIn(spec.clusterIPs?.length ? spec.clusterIPs : [spec.clusterIP]);
