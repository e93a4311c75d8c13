// What `ledger` must know about a program that writes port rules.
//
// A writer imports its parsers, and all code that touches the host, only when they are used. So pure verdicts and
// checks can import a writer, and a plugin call does not load the code of a writer that the node lacks.

import { type Family, familyOf } from "../cni/address.ts";
import type { CachedAttachment } from "../cni/attachment.ts";
import type { Conflist } from "../cni/conflist.ts";
import type { IpMasqBackend } from "../cni/ipam.ts";
import type { ContainerName } from "../cni/names.ts";
import type { Forward } from "../cni/ports.ts";
import type { CniConfig } from "../config/chains.ts";
import { distinct } from "../host/collections.ts";
import type { Fix } from "../host/fix.ts";
import type { Programs } from "../host/programs.ts";
import type { Listing } from "../netfilter/iptables/listing.ts";
import type { Iptables, IptablesMode } from "../netfilter/iptables/tools.ts";
import type { TableName } from "../netfilter/nf-tables.ts";
import type { NftItems } from "../netfilter/nft.ts";
import type { RuleLocations } from "../netfilter/tables.ts";
import type { RunningCall } from "../netns/processes.ts";
import type { RuntimeListing } from "../runtimes/runtime.ts";
import type { AttachmentRecord, Backend } from "../store/record.ts";
import type { Driver, Drivers, Firewall } from "./driver.ts";
import type { Published } from "./published.ts";
import type { RuleGroup, SavedPorts, Table, TableRules } from "./rules.ts";

export interface PortWriter extends RuleLocations {
  name: string;
  /** Whether its containers get their network from CNI. Plugin calls skip writers for which this is false. */
  usesCni: boolean;

  /** A directory that exists if the writer has run since the boot. */
  runDir?: string;
  /** The name of its process, if `isAtWork` needs that process's arguments. */
  program?: string;

  load(): Promise<WriterCode>;
  /** Whether the writer is in an operation that would fail if these rules of this container were removed now. */
  isAtWork(activity: Activity, rules: TableRules, id?: string): boolean;
  /** How an operator restores a container's lost rules or, without an ID, the rules that all containers share. */
  howToRestore(id?: string): Fix;
  /** How an operator removes a crashed container whose namespace remains, if no DEL will come by itself. */
  howToRemove?(id?: string): string;

  /** The hash by which its rules name a container. `text` is the container's ID plus one of the group's `salts`. */
  markOf?(text: string): string;
  /** The ports that it saves on disk, for at least these containers. `runRoot` is that of the container storage. */
  readSavedPorts?(ids: string[], runRoot?: string): Promise<SavedPorts[]>;
  /**
   * For a writer whose daemon is the only witness of its rules. It is called for each runtime that has listed its
   * containers, and returns undefined for another kind of runtime.
   */
  readPublished?(runtime: RuntimeListing, signal: AbortSignal): Promise<Published | undefined>;
  /** The names of its containers, if no other source has them. */
  readNames?(): Promise<ContainerName[]>;
  /** The container that a process is in, for a writer whose rules and files may name none. */
  containerOf?(pid?: number): Promise<string | undefined>;
  /** For a writer that uses CNI but does not pass its ports to plugins: its mappings, read from the kernel. */
  probeRuntimeMappings?(): Promise<LeadsTo[]>;
  /** For a writer that does not use CNI: whether this host is set up to use it. */
  isConfigured?(): Promise<boolean>;
}

/** What other programs are doing to the node's rules at this moment. */
interface Activity {
  calls: RunningCall[];
  /** The running processes of each writer's `program`. */
  commands: { program: string; args: string[] }[];
  /** The containers whose DEL passed `ledger` so recently that portmap's DEL may not have started yet. */
  awaitingPortmap: string[];
}

/** The part of a writer that is loaded only on a node that has its rules. */
export interface WriterCode {
  /** Undefined if this nat table has none of the writer's rules. */
  parseIptables(backend: Backend, family: Family, listing: Listing): Table | undefined;
  /** `table` is one of its `nftTables`. */
  parseNftables?(table: TableName, items: NftItems): Table[];
  /** Turns a line that was made from nft's text, which may lack the comment, into the shape that the writer uses. */
  asWritten?(line: string): string;
  iptablesDriver(programs: Programs, iptables: Iptables, family: Family): Driver;
  nftablesDriver?(programs: Programs, program: string): Driver;
}

/** The rules that one live attachment had after its ADD, and has lost. */
export interface LostRules {
  record: AttachmentRecord;
  /** libcni's cached result of its ADD. */
  cached?: CachedAttachment;
  /** The backend of its main plugin's ipMasq rules, if it had any. */
  ipMasq?: IpMasqBackend;
  /** The rules that it still has. */
  groups: RuleGroup[];
  /** The ports whose DNAT rule or jump is gone. */
  forwards: Forward[];
  /** The shared rules that are gone from a table that it uses. */
  missingSharedRules: { family: Family; rule: string }[];
  /** Its addresses, in CIDR form, whose ipMasq rules are gone. */
  unmasqueraded: string[];
  /** Its addresses, in CIDR form, that the firewall plugin's rules no longer let through. */
  unforwarded: string[];
}

export interface RuleRewrite extends LostRules {
  /** The iptables mode in which the pod's DEL will look for the rules. */
  mode?: IptablesMode;
  /** Used if the network no longer has a file. */
  cachedConflists: Conflist[];
}

/** The writer that runs in the CNI chain. CNI calls carry its ports, and its rules name their container. */
export interface PortPlugin extends PortWriter {
  /** Includes the tables that have none of its rules yet, so that lost rules can be told from unread ones. */
  findDrivers(programs: Programs, inPlugin: boolean): Promise<Drivers>;
  readOwnRules(programs: Programs, record: AttachmentRecord): Promise<OwnRules>;
  probeRules(record: AttachmentRecord): Promise<RuleProbe>;
  rewriteRules(programs: Programs, firewall: Firewall, cni: CniConfig, lost: RuleRewrite): Promise<void>;
}

/** What an ADD sees when it lists the firewall: the shared chain, and the pod's own chain. */
export interface OwnRules {
  own: RuleGroup[];
  /** Other pods' groups. In iptables they have only their jumps, because their chains are not listed. */
  others: RuleGroup[];
  /** Undefined if the pod has no rules. */
  firewall?: AttachmentRecord["firewall"];
  /** Why tables could not be read. If there is a failure, a rule that was not seen may still exist. */
  failures: string[];
}

/** What an ADD learns about portmap's rules by asking the kernel directly. */
export interface RuleProbe {
  /** The backends that have portmap rules in the pod's families. */
  backends: Backend[];
  /** Another owner's rule may lead to one of the pod's addresses. */
  isTarget: boolean;
}

/** Tests whether one mapping or set element may lead to an address. */
export type LeadsTo = (address: string) => boolean;

/** The families for which portmap's ADD must be run again. */
export const familiesLacking = ({ forwards, missingSharedRules }: LostRules): Family[] =>
  distinct([...forwards.map(({ address }) => familyOf(address)), ...missingSharedRules.map(({ family }) => family)]);
