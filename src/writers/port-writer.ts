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
import type { Failure } from "../host/failure.ts";
import type { Programs } from "../host/programs.ts";
import type { Listing } from "../netfilter/iptables/listing.ts";
import type { IptablesMode } from "../netfilter/iptables/tools.ts";
import type { TableName } from "../netfilter/nf-tables.ts";
import type { NftItems } from "../netfilter/nft-listing.ts";
import type { RunningCall } from "../netns/processes.ts";
import type { AttachmentRecord, Backend } from "../store/record.ts";
import type { Drivers, ListScope, Publication, RuleGroup, RuleReading, Table, TableRules } from "./rules.ts";

export interface PortWriter {
  /** It runs in the CNI chain, so calls tell its ports and its rules name their container. Other rules go by their target. */
  isPlugin: boolean;
  /** Its containers get their network from CNI. Plugin calls pass over a writer whose containers do not. */
  usesCni: boolean;
  /** The nat chain that every packet for one of its ports passes, in iptables. */
  entryChain: string;
  /** The name of its process, if `isAtWork` needs that process's arguments. */
  program?: string;
  /** Whether it is in an operation that would fail if these rules of this container went now. */
  isAtWork(activity: Activity, rules: TableRules, id?: string): boolean;
  /** How an operator gets a container's lost rules back, or without an ID the rules that all containers share. */
  howToRestore(id?: string): string;
  /** How an operator removes a crashed container whose namespace remains, where no DEL will come by itself. */
  howToRemove?(id?: string): string;
  findDrivers(programs: Programs, search: DriverSearch): Promise<Drivers>;
  loadParsers(): Promise<Parsers>;
  /** The ports that it keeps on disk, for at least these containers. `runRoot` is the container storage's. */
  readPublications?(ids: string[], runRoot?: string): Promise<Publication[]>;
  /** The container that a process is in, for a writer whose rules and files may name none. */
  containerOf?(pid?: number): Promise<string | undefined>;
}

/** What other programs are doing to the node's rules at this moment. */
export interface Activity {
  calls: RunningCall[];
  /** The running processes of each writer's `program`. */
  commands: { program: string; args: string[] }[];
  /** The containers whose DEL has passed `ledger` so lately that portmap may not have started yet. */
  awaitingPortmap: string[];
}

export interface DriverSearch {
  /** A plugin call cannot afford to list a table that shows no sign of port rules. */
  inPlugin: boolean;
  /** Look in the legacy tables even if the writer has not run since the boot. */
  isThorough: boolean;
}

export interface Parsers {
  /** Undefined if this nat table has nothing of the writer's. */
  parseIptables(backend: Backend, family: Family, listing: Listing): Table | undefined;
  /** `itemsIn` gives undefined for a table that does not exist. */
  parseNftables(itemsIn: (table: TableName) => NftItems | undefined): Table[];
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

/** All writers and backends as one. */
export interface Firewall {
  read(scope: ListScope): Promise<RuleReading>;
  /** The firewall plugin's rules, by table and pod address. `isWhole`: both are there, and packets get to them. */
  readForwardRules(): Promise<{ address: string; table: TableRules; isWhole: boolean }[]>;
  /**
   * One transaction for each table. Returns why, for each set of rules that was not made. With `isolate`, a batch that fails
   * is halved until the sets at fault stand alone, so that one of them does not keep all other stale rules in place.
   */
  remove(sets: TableRules[], isolate: boolean): Promise<Map<TableRules, Failure>>;
  /** Returns the sets of each table that changed. Every table gets its turn, even if one fails: a live pod may wait for it. */
  place(how: Placing, sets: TableRules[]): Promise<TableRules[]>;
}

export type Placing = "putBack" | "reorder" | "restoreOrder";

/** The writer that runs in the CNI chain. Calls tell its ports, and its rules name their container. */
export interface PortPlugin extends PortWriter {
  rewriteRules(programs: Programs, firewall: Firewall, cni: CniConfig, lost: RuleRewrite): Promise<void>;
}
