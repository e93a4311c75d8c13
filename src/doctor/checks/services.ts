// Turns a check of kube-proxy's rules into findings and notes.

import { contains, FAMILIES, familyOf, inSubnets, rangeOf } from "../../cni/address.ts";
import { distinct } from "../../host/collections.ts";
import { okValue, type Reading } from "../../host/failure.ts";
import { advice, command } from "../../host/fix.ts";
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

const DIFFERENCE_LABELS: [keyof Differences, string][] = [
  ["missing", "missing"],
  ["unreachable", "unreachable"],
  ["leftOver", "left over"],
  ["wrongAffinity", "wrong affinity"],
];

export const serviceResults = (reading: Reading<ServiceCheck>, snapshot: Snapshot): CheckResult[] =>
  withReading("Services", reading, (check) => [
    ...serviceDriftFindings(check),
    ...notesOn(check),
    ...withReading("the podCIDR", snapshot.networks, (networks) => checkPodCidr(check, snapshot.survey, networks)),
  ]);

export const describeDifferences = (mismatches: Differences[], limit = 5): string =>
  DIFFERENCE_LABELS.flatMap(([kind, label]) => {
    const endpoints = distinct(mismatches.flatMap((mismatch) => mismatch[kind]));
    return endpoints.length > 0 ? `${label}: ${abridge(endpoints, limit, ", ")}` : [];
  }).join("; ");

export function describeClients(clients: Mismatch["clients"]): string {
  if (clients.length > 1) return "";
  return clients[0] === "node" ? " from this node" : " from outside";
}

export function serviceDriftFindings({ missingSharedRules, mismatches }: ServiceCheck): Finding[] {
  const sharedFindings = missingSharedRules.map(
    (table): Finding => ({
      code: "service-drift",
      message: `every Service is cut off in ${describeTable(table)}: ${table.missingSharedRules.join(", and ")}`,
      evidence: [],
      ...fixFor([table]),
    }),
  );
  const headingOf = ({ service, frontend, key }: Mismatch) =>
    frontend
      ? `${service} port ${frontend.port}`
      : `${service ?? "a Service"} no longer has ${key}, yet its rules remain`;
  const serviceFindings = [...Map.groupBy(mismatches, headingOf)].map(
    ([heading, group]): Finding => ({
      code: "service-drift",
      service: group[0]?.service,
      message: `${heading}${group[0]?.frontend ? " does not lead to its endpoints" : ""} (${describeDifferences(group)})`,
      evidence: group.map(
        (each) =>
          `${each.frontend?.kind ?? "the address"} ${each.key}${describeClients(each.clients)}, in ${describeTable(each)}: ${describeDifferences([each], 100)}`,
      ),
      ...fixFor(group),
    }),
  );
  return [...sharedFindings, ...serviceFindings];
}

/** Notes on everything that the check could not decide. */
export function notesOn({ notApplicable, tables, frontends, unknown, changing }: ServiceCheck): Note[] {
  const note = (code: Note["note"], message: string, ...evidence: string[]): Note => ({
    note: code,
    message,
    evidence,
  });
  if (notApplicable) return [note("other-proxy", `Services were not checked: ${notApplicable}`)];
  const names = [...unknown.keys()];
  const unknownRules = [...tables.flatMap((table) => table.strangers), ...unknown.values()];
  const unserved = FAMILIES.filter(
    (family) => frontends.some((each) => each.family === family) && !tables.some((table) => table.family === family),
  );
  const closed = tables.filter(
    ({ servesNodePorts, family }) =>
      !servesNodePorts && frontends.some((each) => each.family === family && each.kind === "node port"),
  );
  const consequence =
    names.length > 0 ? `${abridge(names, 3, ", ")} could not be checked` : "some Services may go another way";
  return [
    ...unserved.map((family) =>
      note("other-proxy", `kube-proxy has no ${family} rules here, so that side of the Services was not checked`),
    ),
    ...closed.map((table) =>
      note(
        "other-proxy",
        `no node port is open in ${describeTable(table)}, which is right only if nodePortAddresses excludes every address of this node`,
      ),
    ),
    ...unknownRules
      .slice(0, 1)
      .map((rule) =>
        note("unknown-rule", `ledger does not understand a rule among kube-proxy's, so ${consequence}`, rule),
      ),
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

/** How many Services were fully compared. */
export function countChecked({ notApplicable, frontends, tables, unknown, changing }: ServiceCheck): number {
  const served = frontends.filter(({ family }) => !notApplicable && tables.some((table) => table.family === family));
  return new Set(served.map(({ service }) => service)).difference(new Set([...unknown.keys(), ...changing])).size;
}

const fixFor = (tables: ProxyTable[]) =>
  tables.some(({ backend }) => backend === "nftables") ? advice(RESTART_PROXY) : command`ledger repair --services`;

/** Compares kube-proxy's range and the pods' addresses with the podCIDR, which changes if the Node is recreated. */
function checkPodCidr(check: ServiceCheck, survey: Survey, networks: Network[]): Finding[] {
  const { node, cidrs } = check;
  const active = networks.filter(({ chain }) => chain.isActive);
  const pods = active.flatMap(({ chain }) => livePodsOn(chain.name, survey));
  const podCidrChain = active.find((network) => followsPodCidr(network, check))?.chain;
  const nodeEvidence = `the Node ${node.name} has the podCIDR ${node.podCidrs.join(", ")}`;

  const proxyFindings = cidrs.flatMap(({ localCidrs, podCidr, ...table }): Finding[] => {
    // An IPAM such as Calico's may ignore the podCIDR. The rules are then right if they cover the pods.
    const addresses = pods.flatMap((pod) => pod.addresses).filter((address) => familyOf(address) === table.family);
    const hasOwnIpam = active.length > 0 && active.every(({ podCidrUse }) => podCidrUse === "never");
    if (hasOwnIpam && addresses.every(inSubnets(localCidrs))) return [];
    const message = `kube-proxy's range for local pods is ${localCidrs.join(", ")}, which does not contain the Node's ${podCidr}`;
    const fix = advice(`${RESTART_PROXY}; if the finding stays, correct its clusterCIDR`);
    return [
      {
        code: "proxy-cidr-drift",
        message,
        evidence: [nodeEvidence, `the rules are in ${describeTable(table)}`],
        ...fix,
      },
    ];
  });

  const isStray = (address: string) =>
    node.podCidrs.some((cidr) => familyOf(cidr) === familyOf(address)) && !inSubnets(node.podCidrs)(address);
  const podFindings = (podCidrChain ? livePodsOn(podCidrChain.name, survey) : []).flatMap(
    ({ owner, addresses }): Finding[] => {
      const strays = addresses.filter(isStray);
      const message = `a live pod's address ${strays.join(", ")} is outside the Node's podCIDR`;
      const fix = advice("restart the network's agent on this node, so that it uses the podCIDR, then delete the pod");
      return strays.length > 0
        ? [{ code: "cidr-drift", ...subjectOf(owner), message, evidence: [nodeEvidence], ...fix }]
        : [];
    },
  );
  return [...proxyFindings, ...podFindings];
}

/**
 * Whether the network takes its subnet from the podCIDR. A literal subnet counts as a copy of a podCIDR if it has the
 * same size and lies in kube-proxy's range for local pods.
 */
function followsPodCidr({ podCidrUse, addressing }: Network, { node, tables }: ServiceCheck): boolean {
  if (podCidrUse !== "maybe") return podCidrUse === "always";
  const sizeOf = (cidr: string) => `${familyOf(cidr)}${cidr.replace(/.*\//, "/")}`;
  const isLocal = (subnet: string) =>
    tables.some(({ localCidrs }) => [...localCidrs].some((cidr) => contains(rangeOf(cidr), rangeOf(subnet))));
  const subnets = okValue(addressing)?.subnets ?? [];
  return subnets.some((subnet) => node.podCidrs.map(sizeOf).includes(sizeOf(subnet)) && isLocal(subnet));
}
