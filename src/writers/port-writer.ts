// What `ledger` must know of a program that writes port rules.
//
// A writer imports its parsers and all that touches the host only on use. So verdicts and checks can read it, and a plugin
// call does not load a writer that the node lacks.

import { type Family, familyOf } from "../cni/address.ts";
import type { CachedAttachment } from "../cni/attachment.ts";
import type { Conflist } from "../cni/conflist.ts";
import type { IpMasqBackend } from "../cni/ipam.ts";
import type { Forward } from "../cni/ports.ts";
import type { CniConfig } from "../config/chains.ts";
import { distinct } from "../host/collections.ts";
import type { Programs } from "../host/programs.ts";
import type { Listing } from "../netfilter/iptables/listing.ts";
import type { Iptables, IptablesMode } from "../netfilter/iptables/tools.ts";
import type { TableName } from "../netfilter/nf-tables.ts";
import type { NftItems } from "../netfilter/nft.ts";
import type { RuleLocations } from "../netfilter/tables.ts";
import type { RunningCall } from "../netns/processes.ts";
import type { AttachmentRecord, Backend } from "../store/record.ts";
import type { Driver, Drivers, Firewall } from "./driver.ts";
import type { RuleGroup, SavedPorts, Table, TableRules } from "./rules.ts";

export interface PortWriter extends RuleLocations {
  name: string;
  /** Its containers get their network from CNI. Plugin calls skip a writer whose containers do not. */
  usesCni: boolean;

  /** A directory that exists on any node where it has run since the boot. */
  runDir?: string;
  /** The name of its process, if `isAtWork` needs that process's arguments. */
  program?: string;

  load(): Promise<WriterCode>;
  /** Whether it is in an operation that would fail if these rules of this container were removed now. */
  isAtWork(activity: Activity, rules: TableRules, id?: string): boolean;
  /** How an operator gets a container's lost rules back, or without an ID the rules that all containers share. */
  howToRestore(id?: string): string;
  /** How an operator removes a crashed container whose namespace remains, where no DEL will come by itself. */
  howToRemove?(id?: string): string;

  /** The hash by which its rules name a container, from the container's ID followed by one of the group's `salts`. */
  markOf?(text: string): string;
  /** The ports that it keeps on disk, for at least these containers. `runRoot` is the container storage's. */
  readSavedPorts?(ids: string[], runRoot?: string): Promise<SavedPorts[]>;
  /** The container that a process is in, for a writer whose rules and files may name none. */
  containerOf?(pid?: number): Promise<string | undefined>;
  /** For a writer that uses CNI and tells no plugin its ports: its mappings, as the kernel has them. */
  probeMappings?(): Promise<LeadsTo[]>;
  /** For a writer that does not use CNI: whether this host is set up to use it. */
  isConfigured?(): Promise<boolean>;
}

/** What other programs are doing to the node's rules at this moment. */
interface Activity {
  calls: RunningCall[];
  /** The running processes of each writer's `program`. */
  commands: { program: string; args: string[] }[];
  /** The containers whose DEL has passed `ledger` so lately that portmap may not have started yet. */
  awaitingPortmap: string[];
}

/** The part of a writer that is loaded only on a node that has its rules. */
export interface WriterCode {
  /** Undefined if this nat table has nothing of the writer's. */
  parseIptables(backend: Backend, family: Family, listing: Listing): Table | undefined;
  /** `table` is one of its `nftTables`. */
  parseNftables(table: TableName, items: NftItems): Table[];
  iptablesDriver(programs: Programs, iptables: Iptables, family: Family): Driver;
  nftablesDriver(programs: Programs, program: string): Driver;
}

/** The rules that one live attachment had after its ADD, and has lost. */
export interface LostRules {
  record: AttachmentRecord;
  /** What libcni kept of its ADD. */
  cached?: CachedAttachment;
  /** Where its main plugin masqueraded it, if it did. */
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

/** The families in which the port plugin has to run. */
export const familiesLacking = ({ forwards, missingSharedRules }: LostRules): Family[] =>
  distinct([...forwards.map(({ address }) => familyOf(address)), ...missingSharedRules.map(({ family }) => family)]);

/** The writer that runs in the CNI chain. Calls tell its ports, and its rules name their container. */
export interface PortPlugin extends PortWriter {
  /** Also for the tables in which it has no rule yet, so that a pod's lost rules can be told from unread ones. */
  findDrivers(programs: Programs, inPlugin: boolean): Promise<Drivers>;
  readOwnRules(programs: Programs, record: AttachmentRecord): Promise<OwnRules>;
  probeRules(record: AttachmentRecord): Promise<RuleProbe>;
  rewriteRules(programs: Programs, firewall: Firewall, cni: CniConfig, lost: RuleRewrite): Promise<void>;
}

/** What an ADD sees in its one look at the firewall: the shared chain, and the pod's own. */
export interface OwnRules {
  own: RuleGroup[];
  /** Their jumps alone, since their chains are not listed. */
  others: RuleGroup[];
  /** Undefined if the pod has no rules. */
  firewall?: AttachmentRecord["firewall"];
  /** Why a table could not be read, so that the lack of a rule means nothing. */
  failures: string[];
}

/** What the kernel says of portmap's rules, for an ADD. */
export interface RuleProbe {
  /** Those that have any, in the pod's families. */
  backends: Backend[];
  /** Another owner's rule may lead to an address of the pod's. */
  isTarget: boolean;
}

/** For one mapping or element: whether it may lead to this address. */
export type LeadsTo = (address: string) => boolean;
