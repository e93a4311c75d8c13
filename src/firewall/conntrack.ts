// A UDP flow keeps its first NAT decision for as long as packets keep coming, whatever happens to the rule.

import { canonicalAddress, familyOf } from "../cni/address.ts";
import type { Forward } from "../cni/ports.ts";
import { distinct } from "../host/collections.ts";
import { failureOf, outputOf, type Programs } from "../host/programs.ts";

/** Each deletion walks the kernel's whole table. Past this many, one listing first tells which are needed. */
const BLIND_DELETIONS = 4;

/** Forgets the UDP flows that these rules sent to their targets, and no others. */
export async function flushFlowsTo(programs: Programs, forwards: Forward[]): Promise<void> {
  for (const forward of forwards.length > BLIND_DELETIONS ? await withFlows(programs, forwards) : forwards) {
    await deleteFlows(programs, forward, [
      "--reply-src",
      forward.address,
      "--reply-port-src",
      `${forward.containerPort}`,
    ]);
  }
}

/** Forgets the UDP flows to these host ports that began while the rules were absent, as portmap does on ADD. */
export async function flushFlowsPast(programs: Programs, forwards: Forward[]): Promise<void> {
  for (const forward of forwards) await deleteFlows(programs, forward, []);
}

async function deleteFlows(
  programs: Programs,
  { address, hostIP, hostPort }: Forward,
  filter: string[],
): Promise<void> {
  const origin = ["--orig-port-dst", `${hostPort}`, ...(hostIP ? ["--orig-dst", hostIP] : [])];
  const exit = await programs.run("conntrack", ["-D", "-f", familyOf(address), "-p", "udp", ...origin, ...filter]);
  // It exits with 1 when nothing matched.
  if (exit.status !== 0 && !/\b0 flow entries/.test(exit.stderr)) throw failureOf("conntrack", exit);
}

async function withFlows(programs: Programs, forwards: Forward[]): Promise<Forward[]> {
  const repliers = new Set<string | undefined>();
  for (const family of distinct(forwards.map(({ address }) => familyOf(address)))) {
    const flows = await outputOf(programs, "conntrack", ["-L", "-f", family, "-p", "udp", "--dst-nat"]);
    for (const [, source = ""] of flows.matchAll(/ src=.* src=(\S+)/g)) repliers.add(canonicalAddress(source));
  }
  return forwards.filter(({ address }) => repliers.has(address));
}
