// Works out what an install would change, and writes nothing.

import { join } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { entryOf, isMisordered } from "../cni/conflist.ts";
import { SUPPORTED_VERSIONS } from "../cni/protocol.ts";
import { parseSettings } from "../cni/settings.ts";
import {
  type Chain,
  type CniConfig,
  chainsNamed,
  ledgerDropIns,
  ledgerEntryOf,
  wantsLedger,
} from "../config/chains.ts";
import { attempt, Failure } from "../host/failure.ts";
import type { Layout } from "../runtimes/layout.ts";
import { DROP_INS_SINCE, multusMemoryFault } from "../runtimes/multus.ts";
import type { Installation } from "../store/notes.ts";
import { watchedMode } from "../store/store.ts";
import type { CommandEnv } from "../sweep/env.ts";
import { binariesFor, needsCopy, withoutAliases } from "./binary.ts";
import { type Edit, planEdits, type TextChange } from "./edits.ts";
import { dropInText, type Entry, PLAIN_ENTRY, withEntry, withoutEntry } from "./entry.ts";

const DROP_IN_NAME = "99-ledger.conf";

export interface InstallRequest {
  /** The active chain's network if undefined. */
  network?: string;
  /** Settings that the operator gave. The entry's other keys stay as they are. */
  keys: Entry;
  dropIn?: boolean;
  /** If false, a working `ledger` binary of another build stays in place. */
  upgrades: boolean;
  /** The entry gets `requireWatch`, and so enforces only while the DaemonSet's watch is running. */
  byDaemonSet?: boolean;
  /** The whole entry, in place of the present one. */
  entry?: Entry;
}

export interface InstallPlan {
  network: string;
  /** The file that holds the chain, and the drop-in if the entry is in one. */
  conflist: string;
  dropIn?: string;
  entry: Entry;
  /** The entry that the chain has before the install. */
  found?: Entry;
  edits: Edit[];
  binaries: string[];
  /** The `binaries` that are absent, damaged or out of date. */
  copies: string[];
  /** Warnings that the operator has to act on. */
  advice: string[];
}

/** Throws, with the cause, if the node cannot take `ledger`. */
export async function planInstall(env: CommandEnv, request: InstallRequest): Promise<InstallPlan> {
  const chains = chooseChains(env.cni(), request.network, env.layout);
  const [first] = chains;
  const note = env.store.installation.read("current");
  const [found] = chains.flatMap((chain) => ledgerEntryOf(chain) ?? []);
  const entry = request.entry ?? entryFor(env, found ?? lastEntry(env), request, note);
  const [fault] = parseSettings(entry).errors;
  if (fault) throw refusal(first, `in its ledger entry, ${fault}`);

  // An existing entry can still be changed, because that is how an operator switches it to report mode.
  const memoryFault = first.kind === "multus" ? multusMemoryFault(env.cni().chains) : undefined;
  if (memoryFault && !entryOf(first, "ledger"))
    throw new Failure("no-entry-possible", `${first.path} gets no entry: ${memoryFault}`);

  const whyNot = whyNoDropIn(first, env.layout);
  if (request.dropIn && whyNot) throw refusal(first, `it cannot take a drop-in, since ${whyNot}`);
  const wantsDropIn = (chain: Chain) =>
    request.dropIn ||
    note?.dropIn ||
    ledgerDropIns(chain).length > 0 ||
    chain.dropIns.some(({ entry }) => entry.type === "portmap");
  const dropInOf = (chain: Chain) =>
    wantsDropIn(chain) && !whyNoDropIn(chain, env.layout) ? dropInPathFor(chain) : undefined;
  const edits = planEdits(chains.flatMap((chain) => changesFor(chain, entry, dropInOf(chain))));

  const binaries = withoutAliases(chains.flatMap((chain) => binariesFor(env, chain)));
  const copies = [];
  for (const path of binaries) if (await needsCopy(env.programs, path, request.upgrades)) copies.push(path);
  const advice = memoryFault ? [memoryFault] : [];
  const dropIn = dropInOf(first);
  return { network: first.name, conflist: first.path, dropIn, entry, found, edits, binaries, copies, advice };
}

/** The changes that take every ledger entry out of a chain. */
export const removalsFrom = (chain: Chain): TextChange[] => [
  [chain.path, (text) => withoutEntry(text, chain.at)],
  ...ledgerDropIns(chain).map(({ path }): TextChange => [path, () => undefined]),
];

/**
 * The entry of the last install. If its note cannot be read, that entry may have been in report mode, so this one is
 * too.
 */
function lastEntry({ store }: CommandEnv): Entry {
  const note = attempt(() => store.installation.readOrThrow("current"));
  return note.ok ? (note.value?.entry ?? PLAIN_ENTRY) : { ...PLAIN_ENTRY, mode: "report" };
}

function entryFor(
  { store, dataplane }: CommandEnv,
  present: Entry,
  request: InstallRequest,
  note?: Installation,
): Entry {
  // A key that is no longer among the DaemonSet's flags is removed from the entry, or a rollback would not take it
  // back.
  const dropped = request.byDaemonSet && request.upgrades ? (note?.givenKeys ?? []) : [];
  // While the DaemonSet's watch is running, `ledger install` keeps the entry's `requireWatch`.
  const requireWatch = request.byDaemonSet || (present.requireWatch && watchedMode(store, dataplane.now()) && true);
  const entry = {
    ...present,
    ...Object.fromEntries(dropped.map((key) => [key, note?.inherited?.[key]])),
    ...request.keys,
    requireWatch: requireWatch || undefined,
  };
  return Object.fromEntries(Object.entries(entry).filter(([, value]) => value !== undefined));
}

const refusal = ({ path }: { path: string }, why: string) => new Error(`${path} is left as it was: ${why}`);

/** Multus generates its copy of a chain from the original at each start, so both get the entry. */
function chooseChains(
  { chains, invalid, confDir, callsNoPlugin }: CniConfig,
  network: string | undefined,
  { loadsDropIns = true, defaultNetwork }: Layout,
): [Chain, ...Chain[]] {
  if (callsNoPlugin && !network)
    throw new Error("no runtime here calls a plugin, so nothing needs installing; run: ledger watch");
  const broken = invalid.find((file) => (network ? loadsDropIns && file.network === network : file.isActive));
  if (broken) throw refusal(broken, broken.why);
  const active = chains.filter(({ isActive }) => isActive);
  const name = network ?? (active.find(wantsLedger) ?? active[0])?.name;
  const [first, ...more] = chainsNamed(chains, name ?? "");
  if (first?.kind === "cached")
    throw new Error(`the chain of ${name} is built into its runtime, and cannot take an entry; run: ledger watch`);
  if (!first) {
    const sought = network ?? defaultNetwork;
    throw new Error(
      `${confDir} has no CNI configuration${sought ? ` for ${sought}` : ""}; name the directory with --conf-dir`,
    );
  }

  const takesEntry = (chain: Chain) => chain.isList && wantsLedger(chain);
  if (!takesEntry(first))
    throw refusal(
      first,
      `it has no portmap entry${chains.length > 1 ? "; choose another network with --network" : ""}`,
    );
  const chosen: [Chain, ...Chain[]] = [first, ...more.filter(takesEntry)];
  const tooOld = chosen.find(({ cniVersion = "" }) => !SUPPORTED_VERSIONS.includes(cniVersion));
  if (tooOld) throw refusal(tooOld, `its cniVersion must be one of ${SUPPORTED_VERSIONS.join(", ")}`);
  return chosen;
}

function whyNoDropIn({ dropInDir, kind }: Chain, { loadsDropIns, multusLoadsDropIns }: Layout): string | undefined {
  if (kind === "nerdctl") return "nerdctl does not load them";
  if (kind === "multus" && !multusLoadsDropIns)
    return `that needs a Multus whose --version says ${DROP_INS_SINCE} or later, with a .conflist's path as its clusterNetwork`;
  if (!dropInDir) return "libcni loads them only for a .conflist without loadOnlyInlinedPlugins";
  return kind === "conflist" && loadsDropIns === false ? "that needs containerd 2.1 or CRI-O 1.33" : undefined;
}

/**
 * The chain's existing ledger drop-in, or else the default name. Either must sort after a drop-in that holds portmap.
 */
function dropInPathFor(chain: Chain): string {
  const portmap = chain.dropIns.findLast(({ entry }) => entry.type === "portmap")?.path ?? "";
  const candidates = [...ledgerDropIns(chain).map(({ path }) => path), join(chain.dropInDir ?? "", DROP_IN_NAME)];
  return candidates.find((path) => path > portmap) ?? `${portmap}-ledger.conf`;
}

/**
 * Leaves just one entry, in `dropIn` or else inline. The new entry is written first, so that no pod starts without one.
 */
function changesFor(chain: Chain, entry: Entry, dropIn?: string): TextChange[] {
  const present = dropIn
    ? chain.dropIns.filter(({ path }) => path === dropIn).map((each) => each.entry)
    : chain.inline.filter(({ type }) => type === "ledger");
  if (dropIn && chain.dropIns.some(({ path, entry }) => path === dropIn && entry.type !== "ledger"))
    throw refusal({ path: dropIn }, "it is another plugin's");
  const isInPlace =
    isDeepStrictEqual(present, [entry]) && (dropIn || !isMisordered({ ...chain, plugins: chain.inline }));
  const write: TextChange = dropIn
    ? [dropIn, () => dropInText(entry)]
    : [chain.path, (text) => withEntry(text, entry, chain.at)];
  const others = removalsFrom(chain).filter(([path]) => path !== write[0]);
  return [...(isInPlace ? [] : [write]), ...others];
}
