// Decides whether `ledger` may change a network's rules automatically. No other file decides this.
//
// An operator can set `report` mode in several places. A place that cannot be read might have that setting, so it
// counts as `report`.

import { MODE_LABEL, type Mode, modeUnderWatch, parseSettings } from "../cni/settings.ts";
import { type Chain, type ConfDir, chainsNamed, ledgerDropIns, ledgerEntryOf } from "../config/chains.ts";
import { oldestFirst } from "../host/boot-stamp.ts";
import type { Result } from "../host/failure.ts";
import type { AttachmentRecord } from "../store/record.ts";

export interface ModeInForce {
  mode: Mode;
  /** The reason, worded to follow "because". */
  because: string;
}

/** Who is about to act. */
export interface Actor {
  /**
   * A plugin call, with the mode of the conflist entry that it was given. Only an ADD is sure to get the present entry.
   */
  call?: { network: string; mode: Mode; isPresentEntry: boolean };
  /** A `watch`: its `--mode`, the network that it serves, and whether it keeps the entry installed on that network. */
  watch?: { flag?: Mode; network?: string; keepsInstalled: boolean };
}

export interface ModeSources {
  conf: Result<ConfDir>;
  records: Result<AttachmentRecord[]>;
  /** What `install --mode` has stored on a host without a conflist. */
  hostMode: Result<Mode | undefined>;
  /** The entry of the last `install`, and whether an `uninstall` has come since. */
  installed: Result<{ entry?: Record<string, unknown>; isUninstalled: boolean }>;
  /** What `modeOfPod` gave the DaemonSet's `watch`. Undefined if none has run recently. */
  watched?: ModeInForce;
}

/** What a DaemonSet's pod last learnt from its cluster. */
export interface DesiredState {
  /** The last valid value of the Node's label. Undefined if the Node has never been read. */
  label?: Mode | "unset";
  /** Why the cluster no longer wants this pod to run. */
  unwanted?: string;
  /** Why the pod's own flags no longer apply: its successor will report. */
  veto?: string;
}

const report = (because: string): ModeInForce => ({ mode: "report", because });
const unreadable = (what: string, why: string) => report(`${what} cannot be read: ${why}`);

export function effectiveMode(network: string | undefined, actor: Actor, sources: ModeSources): ModeInForce {
  const { call, watch } = actor;
  const { hostMode, watched } = sources;
  if (watch?.flag === "report") return watched?.mode === "report" ? watched : report("this watch was told to report");
  if (!hostMode.ok) return unreadable("the host's stored mode", hostMode.error.message);
  if (hostMode.value === "report") return report("ledger install --mode report has stored that for this host");
  if (!call) return modeOfNetwork(network, actor, sources);

  // A call that may not change its own network changes no other. CRI-O, podman and Multus replay the entry of a pod's
  // ADD for its DEL and CHECK. An operator may have switched to `report` since, so a replayed `enforce` is not trusted.
  const given = { mode: call.mode, because: `the entry of this call is in ${call.mode} mode` };
  const own = call.mode === "report" || call.isPresentEntry ? given : modeOfNetwork(call.network, actor, sources);
  return own.mode === "report" || network === call.network ? own : modeOfNetwork(network, actor, sources);
}

/** The mode of a DaemonSet's pod whose `--mode` is `flag`. Undefined if the entry keeps the mode that it has. */
export function modeOfPod({ label, unwanted, veto }: DesiredState, flag?: Mode): ModeInForce | undefined {
  if (unwanted) return report(unwanted);
  if (label && label !== "unset") return { mode: label, because: `the Node's label ${MODE_LABEL} says so` };
  if (flag === "report") return report("the DaemonSet says so");
  if (veto) return report(veto);
  if (!label) return report(`the Node's label ${MODE_LABEL} has not been read yet`);
  return flag && { mode: flag, because: "the DaemonSet says so" };
}

function modeOfNetwork(network: string | undefined, { call, watch }: Actor, sources: ModeSources): ModeInForce {
  const { conf, records, installed, watched } = sources;
  if (!conf.ok) return unreadable("the CNI configuration", conf.error.message);
  const { chains, invalid } = conf.value;
  const present = modeOfChains(chainsNamed(chains, network ?? ""), watched);
  if (present?.mode === "report") return present;
  const hasFile = chains.some(({ name, kind }) => name === network && kind !== "cached");
  const broken = invalid.find((file) => (file.network ? file.network === network : !hasFile && file.mayHaveEntry));
  if (broken) return unreadable(broken.path, broken.why);
  if (present) return present;

  // The network has no entry, as when flannel has rewritten its conflist.
  if (!installed.ok) return unreadable("the note of the last install", installed.error.message);
  const { entry, isUninstalled } = installed.value;
  if (call && isUninstalled) return report("ledger was uninstalled");
  const last = entry && modeOfEntry(entry, "the entry of the last install", watched);
  if (watch && network !== undefined && network === watch.network) {
    if (watch.keepsInstalled && last) return last;
    if (watch.flag) return { mode: watch.flag, because: `this watch was told to ${watch.flag}` };
  }
  if (last?.mode === "report") return last;

  if (!records.ok) return unreadable("the ledger", records.error.message);
  const modes = new Map<string | undefined, Mode>();
  for (const record of records.value.toSorted(oldestFirst)) if (record.mode) modes.set(record.network, record.mode);
  const recorded = modes.get(network);
  if (recorded) return { mode: recorded, because: `its latest ADD was in ${recorded} mode` };

  for (const [name, named] of Map.groupBy(chains, (chain) => chain.name)) {
    const other = modeOfChains(chainsNamed(named, name), watched);
    if (other) modes.set(name, other.mode);
  }
  const [reporting] = [...modes].find(([, mode]) => mode === "report") ?? [];
  return reporting
    ? report(`it has no entry, and the network ${reporting} is in report mode`)
    : { mode: "enforce", because: "that is the default" };
}

/**
 * The strictest mode among the entries of these chains. Multus's copy of a chain has an entry of its own. A cached
 * chain is ignored, because the operator may have changed the mode since.
 */
function modeOfChains(chains: Chain[], watched?: ModeInForce): ModeInForce | undefined {
  const modes = chains.flatMap((chain) => {
    const entry = chain.kind !== "cached" && ledgerEntryOf(chain);
    return entry ? modeOfEntry(entry, `the entry in ${ledgerDropIns(chain)[0]?.path ?? chain.path}`, watched) : [];
  });
  return modes.find(({ mode }) => mode === "report") ?? modes[0];
}

function modeOfEntry(entry: Record<string, unknown>, where: string, watched?: ModeInForce): ModeInForce {
  const { settings, errors, misspeltMode } = parseSettings(entry);
  if (errors[0]) return report(`in ${where}, ${errors[0]}`);
  if (misspeltMode) return report(`${where} has the key ${JSON.stringify(misspeltMode)}, which may be meant as mode`);
  const mode = modeUnderWatch(settings, watched?.mode);
  if (settings.requireWatch && mode === watched?.mode) return watched;
  if (mode === settings.mode) return { mode, because: `${where} ${entry.mode ? "says so" : "sets no other mode"}` };
  return report(`${where} needs the DaemonSet's watch, which has not run lately`);
}
