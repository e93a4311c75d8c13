// What a check of kube-proxy's rules means for an operator.

import { contains, FAMILIES, familyOf, inSubnets, rangeOf } from "../../cni/address.ts";
import { distinct } from "../../host/collections.ts";
import { okValue, type Reading } from "../../host/failure.ts";
import { abridge, count } from "../../host/text.ts";
import type { ServiceCheck } from "../../services/check.ts";
import type { Differences, Mismatch } from "../../services/compare.ts";
import type { ProxyTable } from "../../services/rules.ts";
import type { Network } from "../../snapshot/config.ts";
import type { Snapshot } from "../../snapshot/sources.ts";
import { subjectOf } from "../../verdict/removal.ts";
import type { Survey } from "../../verdict/survey.ts";
import { describeTable } from "../../writers/rules.ts";
import { RESTART_PROXY } from "../advice.ts";
import { type CheckResult, type Finding, type Note, withReading } from "../findings.ts";
import { livePodsOn } from "./addresses.ts";

export const serviceResults = (reading: Reading<ServiceCheck>, snapshot: Snapshot): CheckResult[] =>
  withReading("Services", reading, (check) => [
    ...driftIn(check),
    ...notesOn(check),
    ...withReading("the podCIDR", snapshot.networks, (networks) => checkPodCidr(check, snapshot.survey, networks)),
  ]);

const fixFor = (tables: ProxyTable[]) =>
  tables.some(({ backend }) => backend === "nftables") ? RESTART_PROXY : "ledger repair --services";

const WORDS: [keyof Differences, string][] = [
  ["missing", "missing"],
  ["unreachable", "unreachable"],
  ["leftOver", "left over"],
  ["wrongAffinity", "wrong affinity"],
];

export const describeDifferences = (mismatches: Differences[], most = 5): string =>
  WORDS.flatMap(([kind, words]) => {
    const endpoints = distinct(mismatches.flatMap((mismatch) => mismatch[kind]));
    return endpoints.length > 0 ? `${words}: ${abridge(endpoints, most, ", ")}` : [];
  }).join("; ");

export const describeClients = (clients: Mismatch["clients"]): string =>
  clients.length > 1 ? "" : clients[0] === "node" ? " from this node" : " from outside";

export function driftIn({ missingSharedRules, mismatches }: ServiceCheck): Finding[] {
  const ofAll = missingSharedRules.map(
    (table): Finding => ({
      code: "service-drift",
      message: `every Service is cut off in ${describeTable(table)}: ${table.missingSharedRules.join(", and ")}`,
      evidence: [],
      fix: fixFor([table]),
    }),
  );
  const subjectOf = ({ service, frontend, key }: Mismatch) =>
    frontend
      ? `${service} port ${frontend.port}`
      : `${service ?? "a Service"} no longer has ${key}, yet its rules remain`;
  const ofOne = [...Map.groupBy(mismatches, subjectOf)].map(
    ([subject, some]): Finding => ({
      code: "service-drift",
      service: some[0]?.service,
      message: `${subject}${some[0]?.frontend ? " does not lead to its endpoints" : ""} (${describeDifferences(some)})`,
      evidence: some.map(
        (each) =>
          `${each.frontend?.kind ?? "the address"} ${each.key}${describeClients(each.clients)}, in ${describeTable(each)}: ${describeDifferences([each], 100)}`,
      ),
      fix: fixFor(some),
    }),
  );
  return [...ofAll, ...ofOne];
}

/** All that the check leaves open. */
export function notesOn({ notApplicable, tables, frontends, unknown, changing }: ServiceCheck): Note[] {
  const note = (code: Note["note"], message: string, ...evidence: string[]): Note => ({
    note: code,
    message,
    evidence,
  });
  if (notApplicable) return [note("other-proxy", `Services were not checked: ${notApplicable}`)];
  const names = [...unknown.keys()];
  const strangers = [...tables.flatMap((table) => table.strangers), ...unknown.values()];
  const unserved = FAMILIES.filter(
    (family) => frontends.some((each) => each.family === family) && !tables.some((table) => table.family === family),
  );
  const closed = tables.filter(
    ({ servesNodePorts, family }) =>
      !servesNodePorts && frontends.some((each) => each.family === family && each.kind === "node port"),
  );
  const doubt =
    names.length > 0 ? `${abridge(names, 3, ", ")} could not be checked` : "some Services may go another way";
  return [
    ...unserved.map((family) =>
      note("other-proxy", `kube-proxy has no ${family} rules here, so that side of the Services was not checked`),
    ),
    ...closed.map((table) =>
      note(
        "other-proxy",
        `no node port is open in ${describeTable(table)}, which is right only if nodePortAddresses leaves out all of this node's`,
      ),
    ),
    ...strangers
      .slice(0, 1)
      .map((rule) => note("unknown-rule", `ledger does not understand a rule among kube-proxy's, so ${doubt}`, rule)),
    ...(changing.length > 0
      ? [
          note(
            "changing",
            `${count(changing.length, "Service")} changed too fast to be checked: ${abridge(changing, 3, ", ")}`,
          ),
        ]
      : []),
  ];
}

/** How many Services were compared to the end. */
export function countChecked({ notApplicable, frontends, tables, unknown, changing }: ServiceCheck): number {
  const served = frontends.filter(({ family }) => !notApplicable && tables.some((table) => table.family === family));
  return new Set(served.map(({ service }) => service)).difference(new Set([...unknown.keys(), ...changing])).size;
}

// Findings about the Node's podCIDR, which changes when the Node is made anew.

function checkPodCidr(check: ServiceCheck, survey: Survey, networks: Network[]): Finding[] {
  const { node, cidrs } = check;
  const active = networks.filter(({ chain }) => chain.isActive);
  const pods = active.flatMap(({ chain }) => livePodsOn(chain.name, survey));
  const following = active.find((network) => followsPodCidr(network, check))?.chain;
  const said = `the Node ${node.name} has the podCIDR ${node.podCidrs.join(", ")}`;

  const ofProxy = cidrs.flatMap(({ localCidrs, podCidr, ...table }): Finding[] => {
    // An IPAM of its own, such as Calico's, may ignore the podCIDR. Then the rules are right if they fit the pods.
    const addresses = pods.flatMap((pod) => pod.addresses).filter((address) => familyOf(address) === table.family);
    const hasOwnIpam = active.length > 0 && active.every(({ podCidrUse }) => podCidrUse === "never");
    if (hasOwnIpam && addresses.every(inSubnets(localCidrs))) return [];
    const message = `kube-proxy takes ${localCidrs.join(", ")} for the local pods, which does not hold the Node's ${podCidr}`;
    const fix = `${RESTART_PROXY}; if the finding stays, correct its clusterCIDR`;
    return [{ code: "proxy-cidr-drift", message, evidence: [said, `the rules are in ${describeTable(table)}`], fix }];
  });

  const isStray = (address: string) =>
    node.podCidrs.some((cidr) => familyOf(cidr) === familyOf(address)) && !inSubnets(node.podCidrs)(address);
  const ofPods = (following ? livePodsOn(following.name, survey) : []).flatMap(({ owner, addresses }): Finding[] => {
    const strays = addresses.filter(isStray);
    const message = `a live pod's address ${strays.join(", ")} is outside the Node's podCIDR`;
    const fix = "restart the network's agent on this node, so that it takes up the podCIDR, then delete the pod";
    return strays.length > 0 ? [{ code: "cidr-drift", ...subjectOf(owner), message, evidence: [said], fix }] : [];
  });
  return [...ofProxy, ...ofPods];
}

/** A subnet that is written out is taken for a copy of a podCIDR if it has that size, and kube-proxy takes it for pods'. */
function followsPodCidr({ podCidrUse, addressing }: Network, { node, tables }: ServiceCheck): boolean {
  if (podCidrUse !== "maybe") return podCidrUse === "always";
  const sizeOf = (cidr: string) => `${familyOf(cidr)}${cidr.replace(/.*\//, "/")}`;
  const isLocal = (subnet: string) =>
    tables.some(({ localCidrs }) => [...localCidrs].some((cidr) => contains(rangeOf(cidr), rangeOf(subnet))));
  const subnets = okValue(addressing)?.subnets ?? [];
  return subnets.some((subnet) => node.podCidrs.map(sizeOf).includes(sizeOf(subnet)) && isLocal(subnet));
}
