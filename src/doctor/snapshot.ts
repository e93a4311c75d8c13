// All that a diagnosis is made from. Like a verdict it is a pure function of readings, any of which can fail.
//
// A check names the readings that it needs, and runs only if all of them succeeded. So no check can take "could not look"
// for "found nothing", and none decides for itself what a failure means. gather/ has all of the I/O.

import type { Family } from "../cni/address.ts";
import type { CacheFile, LeaseFile } from "../cni/attachment.ts";
import type { Addressing } from "../cni/ipam.ts";
import type { Forward, HostPort } from "../cni/ports.ts";
import type { Chain, ConfDir } from "../config/chains.ts";
import type { Mode } from "../config/settings.ts";
import { attempt, type Reading, type Result } from "../host/failure.ts";
import type { PortHolder } from "../runtimes/nerdctl.ts";
import type { RuntimeStatus } from "../runtimes/status.ts";
import type { BridgedService } from "../trace/bridged-services.ts";
import type { Path } from "../trace/path.ts";
import type { Contender } from "../verdict/contests.ts";
import type { Survey } from "../verdict/inquiry.ts";
import type { ModeInForce } from "../verdict/mode.ts";
import type { RepairReadings } from "../verdict/repair.ts";
import type { TableRef } from "../writers/rules.ts";
import type { CheckResult } from "./findings.ts";

export interface NodeConfig extends ConfDir {
  confDir: string;
  loadsDropIns?: boolean;
  /** Asked only where there is no chain. Nomad's is compiled in, and shows only while it has an allocation. */
  runsNomad?: boolean;
  /** Why `install` adds no entry to thick Multus's chain, with the remedy. */
  multusMemoryFault?: string;
  /** Those that may read the conf directory. */
  runtimes: RuntimeStatus[];
}

/** One that is in use, with what its configuration leads to. */
export interface Network {
  chain: Chain;
  /** Its value is undefined where the subnet is not on the node. */
  addressing: Reading<Addressing | undefined>;
  podCidrUse: "always" | "maybe" | "never";
  /** flannel's, if it is not there. */
  absentSubnetFile?: string;
}

/** A chain's programs, as one of its callers finds them. */
export interface PluginSearch {
  chain: Chain;
  searchPath: string[];
  absent: string[];
  /** A `ledger` that is there, and why it cannot run. */
  damaged?: { path: string; why: string };
}

/** The mode in which the plugin and the timer treat a network, or on a host that uses none, any container. */
export interface NetworkMode extends ModeInForce {
  network?: string;
}

/** What keeps iptables from listing a nat table. */
export interface NativeRules {
  family: Family;
  /** Some port writer has its chain in this table. */
  hasPortRules: boolean;
  rules: { chain: string; handle: number }[];
  /** Base chains that iptables does not know. */
  chains: string[];
}

/** What is read from the node, and saved as it is. */
export interface Sources {
  config: NodeConfig;
  networks: Network[];
  /** By network, those in its own directory. */
  leaseFiles: Record<string, LeaseFile[]>;
  resultFiles: CacheFile[];
  plugins: PluginSearch[];
  /** Where a runtime runs another entry than the file has. */
  outdatedChains: { runtime: RuntimeStatus; network: string }[];
  tools: { path: string[]; installed: string[] };
  /** The one that the runtime uses, if that is known. */
  iptablesMode: string | undefined;
  nativeRules: NativeRules[];
  watchedMode: Mode | undefined;
  modes: NetworkMode[];
  repair: RepairReadings;
  /** The rules of portmap's shared chain that masquerade every packet. */
  bareMasquerades: (Omit<TableRef, "writer"> & { position: number })[];
  pinnedFlows: Forward[];
  conntrackTable: { count: number; limit: number } | undefined;
  /** By `contenderKey`, the ports whose pods have left since the survey. Looked for only where one seems to be dead. */
  departed: string[];
  /** By ID, for the CRI sandboxes of which CNI has left no trace. */
  sandboxNetworks: Record<string, Reading<{ onHostNetwork: boolean; address: string }>>;
  listeners: HostPort[];
  portHolders: PortHolder[];
}

/** What follows from the rules and the kernel's answers. A saved snapshot has those, and these are worked out anew. */
export interface Traces {
  paths: { target: Contender; paths: Path[] }[];
  bridgedServices: BridgedService[];
}

export type ReadingsOf<Values> = { [Name in keyof Values]?: Result<Values[Name]> };

type Needs = Sources & Traces;

/** A reading that it lacks counts as skipped. */
export interface Snapshot extends ReadingsOf<Needs> {
  survey: Survey;
}

/** `what` is its name in a word on why it could not run. One that throws could not run either. */
export type Check = (snapshot: Snapshot, what: string) => CheckResult[];

/** A reading that was skipped was not asked for, so a check that needs it says nothing. */
export function needing<const Name extends keyof Needs>(
  names: Name[],
  check: (survey: Survey, sources: Pick<Needs, Name>) => CheckResult[],
): Check {
  return (snapshot, what) => {
    const sources: Partial<Record<Name, unknown>> = {};
    for (const name of names) {
      const reading: Reading<unknown> = snapshot[name];
      if (!reading?.ok) return withReading(what, reading, () => []);
      sources[name] = reading.value;
    }
    const results = attempt(() => check(snapshot.survey, sources as Pick<Needs, Name>));
    return results.ok ? results.value : [{ unchecked: `${what}: ${results.error.message}` }];
  };
}

/** For one of several readings, whose failure must not hide what the others show. */
export function withReading<Value>(
  what: string,
  reading: Reading<Value>,
  check: (value: Value) => CheckResult[],
): CheckResult[] {
  if (reading?.ok) return check(reading.value);
  return reading ? [{ unchecked: `${what}: ${reading.error.message}` }] : [];
}
