// Services and EndpointSlices as the API has them, written by hand so that every shape is there at once.

export const serviceOf = (name, spec = {}, metadata = {}) => ({
  apiVersion: "v1",
  kind: "Service",
  metadata: { name, namespace: "default", ...metadata },
  spec: { ports: [{ name: "http", protocol: "TCP", port: 80 }], ...spec },
});

/** An endpoint is an address, or `{ address, ...its other fields }`. */
export function sliceOf(
  service,
  endpoints,
  { name = service, ports = [{ name: "http", protocol: "TCP", port: 8080 }] } = {},
) {
  const listed = endpoints.map((each) => (each.address ? each : { address: each }));
  return {
    apiVersion: "discovery.k8s.io/v1",
    kind: "EndpointSlice",
    ports,
    metadata: { name, namespace: "default", labels: { "kubernetes.io/service-name": service } },
    addressType: listed[0]?.address.includes(":") ? "IPv6" : "IPv4",
    endpoints: listed.map(({ address, ...fields }) => ({ addresses: [address], ...fields })),
  };
}

export const nodeOf = (name, podCIDRs = ["10.244.0.0/24"]) => ({
  apiVersion: "v1",
  kind: "Node",
  metadata: { name, labels: { "topology.kubernetes.io/zone": "east" } },
  spec: { podCIDRs },
  // Without an address, kube-proxy waits half a minute for one.
  status: { addresses: [{ type: "InternalIP", address: "192.0.2.1" }], nodeInfo: { kubeletVersion: "v1.34.3" } },
});

export const TERMINATING = { conditions: { ready: false, serving: true, terminating: true } };
export const UNREADY = { conditions: { ready: false, serving: false } };
const inZone = (name) => ({ zone: name, hints: { forZones: [{ name }] } });

/** `here` is the name of the node on which some endpoints are. */
export function everyShape(here) {
  const local = { address: "10.244.0.2", nodeName: here };
  const remote = { address: "10.244.9.2", nodeName: "other" };
  const both = [local, remote, { address: "10.244.9.3", ...UNREADY }];
  const nodePort = (number, more) => ({
    type: "NodePort",
    ports: [{ name: "http", port: 80, nodePort: number }],
    ...more,
  });
  const isLocal = { externalTrafficPolicy: "Local" };
  const dns = (port) => ["TCP", "UDP"].map((protocol) => ({ name: protocol.toLowerCase(), protocol, port }));
  const shapes = {
    plain: [{ clusterIP: "10.96.1.1" }, both],
    single: [{}, [remote]],
    empty: [nodePort(30_001), []],
    "node-port": [nodePort(30_002), both],
    "external-local": [nodePort(30_003, { ...isLocal, externalIPs: ["198.51.100.3"] }), both],
    "external-none-here": [nodePort(30_004, isLocal), [remote]],
    "internal-local": [nodePort(30_005, { internalTrafficPolicy: "Local" }), both],
    "internal-none-here": [{ internalTrafficPolicy: "Local" }, [remote]],
    balanced: [
      nodePort(30_006, { type: "LoadBalancer", loadBalancerSourceRanges: ["192.0.2.0/24"], ...isLocal }),
      both,
    ],
    sticky: [{ sessionAffinity: "ClientIP" }, both],
    draining: [{}, [{ ...remote, ...TERMINATING }]],
    "draining-here": [nodePort(30_007, isLocal), [{ ...local, ...TERMINATING }, remote]],
    zoned: [
      { trafficDistribution: "PreferClose" },
      [
        { ...local, ...inZone("east") },
        { ...remote, ...inZone("west") },
      ],
    ],
    "half-zoned": [{}, [{ ...local, ...inZone("east") }, remote]],
    "same-node": [
      {},
      [local, remote].map((each) => ({
        ...each,
        hints: { forZones: [{ name: "east" }], forNodes: [{ name: each.nodeName }] },
      })),
    ],
    headless: [{ clusterIP: "None" }, both],
    dual: [nodePort(30_008, { ipFamilyPolicy: "RequireDualStack", ...isLocal }), both],
    "dual-sticky": [{ ipFamilyPolicy: "RequireDualStack", sessionAffinity: "ClientIP" }, both],
  };
  const inIpv6 = [{ address: "fd00:244::2", nodeName: here }, "fd00:244:0:9::2"];
  return [
    ...Object.entries(shapes).flatMap(([name, [spec, endpoints]]) => [serviceOf(name, spec), sliceOf(name, endpoints)]),
    ...["dual", "dual-sticky"].map((name) => sliceOf(name, inIpv6, { name: `${name}-6` })),
    sliceOf("plain", [remote, "10.244.9.4"], { name: "plain-2" }),
    ...[serviceOf("dns", { ports: dns(53) }), sliceOf("dns", both, { ports: dns(5353) })],
    ...[serviceOf("unnamed", { ports: [{ port: 80 }] }), sliceOf("unnamed", both, { ports: [{ name: "", port: 81 }] })],
    ...[
      serviceOf("foreign", {}, { labels: { "service.kubernetes.io/service-proxy-name": "other" } }),
      sliceOf("foreign", both),
    ],
    serviceOf("alias", { type: "ExternalName", externalName: "example.com" }),
  ];
}

/** For the Service `balanced`, as its status. */
export const BALANCER = {
  loadBalancer: {
    ingress: [{ ip: "198.51.100.6" }, { ip: "198.51.100.7", ipMode: "Proxy" }, { hostname: "example.com" }],
  },
};
