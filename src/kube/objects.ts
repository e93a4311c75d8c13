// The parts of Services, EndpointSlices and the Node that decide kube-proxy's rules.

import * as z from "zod/mini";
import { canonicalAddress, canonicalCidr } from "../cni/address.ts";
import { nullableList, nullableText } from "../host/schema.ts";

const SERVICE_NAME = "kubernetes.io/service-name";
const PROXY_NAME = "service.kubernetes.io/service-proxy-name";
const ZONE = "topology.kubernetes.io/zone";

const flag = z.nullish(z.boolean());
const names = nullableList(z.object({ name: z.string() }));

const metadata = z.object({
  name: z.string(),
  namespace: z.string(),
  resourceVersion: nullableText(),
  labels: z.nullish(z.object({ [SERVICE_NAME]: nullableText(), [PROXY_NAME]: nullableText() })),
});

export const service = z.object({
  metadata,
  spec: z.object({
    type: nullableText(),
    clusterIP: nullableText(),
    clusterIPs: nullableList(z.string()),
    externalIPs: nullableList(z.string()),
    externalTrafficPolicy: nullableText(),
    internalTrafficPolicy: nullableText(),
    sessionAffinity: nullableText(),
    ports: nullableList(
      z.object({ name: nullableText(), protocol: nullableText(), port: z.int(), nodePort: z.nullish(z.int()) }),
    ),
  }),
  status: z.nullish(
    z.object({
      loadBalancer: z.nullish(
        z.object({ ingress: nullableList(z.object({ ip: nullableText(), ipMode: nullableText() })) }),
      ),
    }),
  ),
});
export type Service = z.output<typeof service>;

export const slice = z.object({
  metadata,
  addressType: z.string(),
  ports: nullableList(z.object({ name: nullableText(), protocol: nullableText(), port: z.nullish(z.int()) })),
  endpoints: nullableList(
    z.object({
      addresses: z.array(z.string()),
      conditions: z.nullish(z.object({ ready: flag, serving: flag, terminating: flag })),
      nodeName: nullableText(),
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
    metadata: z.object({ name: z.string(), labels: z.nullish(z.object({ [ZONE]: nullableText() })) }),
    spec: z.object({ podCIDR: nullableText(), podCIDRs: nullableList(z.string()) }),
    status: z.nullish(z.object({ nodeInfo: z.nullish(z.object({ kubeletVersion: nullableText() })) })),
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
