import { expect, test } from "vitest";
import { compare, compareCidrs } from "../../../src/services/compare.ts";
import { frontendsOf, quirksOf } from "../../../src/services/expected.ts";
import { emptyRules, reachOf } from "../../../src/services/rules.ts";
import { serviceOf, sliceOf, TERMINATING, UNREADY } from "../../support/service-shapes.ts";

const node = { name: "here", zone: "east", podCidrs: ["10.244.1.0/24"] };
const a = { address: "10.0.0.1", nodeName: "here" };
const b = { address: "10.0.0.2" };
const hinted = (endpoint, name) => ({ ...endpoint, hints: { forZones: [{ name }] } });
const short = (sets) =>
  sets.map((set) => set.map((target) => ({ "10.0.0.1:8080": "a", "10.0.0.2:8080": "b" })[target]).join(""));

// biome-ignore format: a table
test.for([
  ["an endpoint without conditions is ready", {}, [[a, b]], ["ab"]],
  ["one that is not ready is left out", {}, [[a, { ...b, ...UNREADY }]], ["a"]],
  ["a draining one counts only if none is ready", {}, [[a, { ...b, ...TERMINATING }]], ["a"]],
  ["then it does", {}, [[{ ...a, ...UNREADY }, { ...b, ...TERMINATING }]], ["b"]],
  ["under the policy Local, only if none here is", { internalTrafficPolicy: "Local" }, [[{ ...a, ...TERMINATING }, b]], ["a"]],
  ["hints may narrow the set", {}, [[hinted(a, "east"), hinted(b, "west")]], ["a", "ab"]],
  ["but not if one lacks them", {}, [[hinted(a, "east"), b]], ["ab"]],
  ["nor if none names this zone", {}, [[hinted(a, "west"), hinted(b, "west")]], ["ab"]],
  ["of two slices that disagree, either may win", {}, [[a, b], [{ ...b, ...UNREADY }]], ["ab", "a"]],
  ["unless one copy is local", {}, [[a, b], [{ address: a.address, ...UNREADY }]], ["ba", "ba"]],
  ["a port is matched by name", { ports: [{ name: "other", port: 80 }] }, [[a]], [""]],
  ["and by protocol", { ports: [{ name: "http", protocol: "UDP", port: 80 }] }, [[a]], [""]],
])("%s", ([, spec, slices, sets]) => {
  const service = serviceOf("web", { clusterIP: "10.96.0.1", ...spec });
  const [{ endpoints }] = frontendsOf(service, slices.map((each) => sliceOf("web", each)), node, {});
  const sorted = (texts) => texts.map((text) => [...text].sort().join(""));
  expect(sorted(short(endpoints.outside))).toEqual(sorted(sets));
});

function tableOf(frontends, chains) {
  const entries = Object.entries(frontends).map(([key, chain]) => [key, { chain }]);
  return {
    ...emptyRules("iptables-nft", "ipv4"),
    frontends: new Map(entries),
    chains: new Map(Object.entries(chains)),
  };
}
const to = ({ address }) => [{ when: "always", endpoints: [`${address}:8080`] }];

test("a connection goes on past a chain that has lost its DNAT, and not past one that has it", () => {
  const jumps = ["lost", "a", "b"].map((chain) => ({ when: "always", chains: [chain] }));
  const table = tableOf(
    { web: "service", loop: "loop" },
    { service: jumps, a: to(a), b: to(b), loop: [{ when: "always", chains: ["loop"] }] },
  );
  expect([[...reachOf(table, "web", "outside").endpoints], reachOf(table, "loop", "outside").unknown]).toEqual([
    ["10.0.0.1:8080"],
    "the jumps to loop",
  ]);
});

test("an external address that two Services claim may lead to either, but not elsewhere", () => {
  const state = {
    node,
    services: ["a", "b"].map((name, index) =>
      serviceOf(name, { clusterIP: `10.96.0.${index + 1}`, externalIPs: ["192.0.2.9"] }),
    ),
    slices: [sliceOf("a", [a]), sliceOf("b", [b])],
  };
  const driftWith = (chain) => {
    const table = tableOf(
      { "10.96.0.1:80/tcp": "a", "10.96.0.2:80/tcp": "b", "192.0.2.9:80/tcp": chain },
      { a: to(a), b: to(b) },
    );
    return compare(state, [table], {}).mismatches.length;
  };
  expect(["a", "b", "neither"].map(driftWith)).toEqual([0, 0, 1]);
});

test("the range of local pods must hold the podCIDR", () => {
  const misfits = (cidr) => compareCidrs(node, [{ ...tableOf({}, {}), localCidrs: new Set([cidr]) }]).length;
  expect(["10.244.0.0/16", "10.244.1.0/24", "10.244.2.0/24", "10.244.1.0/25"].map(misfits)).toEqual([0, 0, 1, 1]);
});

test.for([
  ["with its gate on", { minor: 37, servesExternalIps: true }, 37, [], 2],
  ["with its gate off", { minor: 37, servesExternalIps: false }, 37, [], 0],
  ["that does not answer, and may have the gate", undefined, 37, [], 0],
  ["that does not answer, and serves another", undefined, 37, ["192.0.2.8"], 1],
  ["that does not answer, and is too old for the gate", undefined, 35, [], 2],
])("external IPs without rules, under a kube-proxy %s", ([, proxy, kubeletMinor, served, drifted]) => {
  const service = serviceOf("a", { clusterIP: "10.96.0.1", externalIPs: ["192.0.2.8", "192.0.2.9"] });
  const frontends = Object.fromEntries(["10.96.0.1", ...served].map((address) => [`${address}:80/tcp`, "a"]));
  const state = { node, services: [service], slices: [sliceOf("a", [a])] };
  const leeway = quirksOf({ ...node, kubeletMinor }, proxy);
  expect(compare(state, [tableOf(frontends, { a: to(a) })], leeway).mismatches).toHaveLength(drifted);
});
