import { existsSync } from "node:fs";
import { join } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { type Conflist, entryOf, isMisordered } from "../cni/conflist.ts";
import { SUPPORTED_VERSIONS } from "../cni/versions.ts";
import { binDirAmong } from "../config/platforms.ts";
import { parseSettings } from "../config/settings.ts";
import { outputOf } from "../host/programs.ts";
import type { CniPaths, Env } from "../sweep/env.ts";
import { type Entry, PLAIN_ENTRY, withEntry } from "./entry.ts";
import { applyEdit, type Edit, isOwnBinary, placeOwnBinary, planEdit } from "./files.ts";

export interface InstallRequest {
  /** The active conflist's network if undefined. */
  network?: string;
  /** Settings that the operator gave. The entry's other keys stay as they are. */
  keys: Entry;
  /** Used as it is, even if portmap is elsewhere. */
  binDir?: string;
  /** False leaves any `ledger` that is in place, without reading it. */
  upgrades: boolean;
}

export interface InstallPlan {
  network: string;
  entry: Entry;
  edit: Edit;
  binDir: string;
  binary: string;
  copiesBinary: boolean;
}

/** Throws, with the cause, if the node cannot take `ledger`. */
export function planInstall({ store, cni }: Env, request: InstallRequest): InstallPlan {
  const { path, conflist } = chooseConflist(cni(), request.network);
  const binDir = request.binDir ?? binDirAmong(cni().binDirs);
  if (!binDir)
    throw new Error(`portmap is in none of ${cni().binDirs.join(", ")}; name the CNI directory with --bin-dir`);

  const base = entryOf(conflist, "ledger") ?? store.installation.read("current")?.entry ?? PLAIN_ENTRY;
  const entry = { ...base, ...request.keys };
  const [fault] = parseSettings(entry).errors;
  if (fault) throw new Error(`${path} is left as it was: in its ledger entry, ${fault}`);

  const isInPlace = isDeepStrictEqual(entry, entryOf(conflist, "ledger")) && !isMisordered(conflist);
  const edit = planEdit(path, (text) => (isInPlace ? text : withEntry(text, entry)));
  const binary = join(binDir, "ledger");
  const copiesBinary = request.upgrades ? !isOwnBinary(binary) : !existsSync(binary);
  return { network: conflist.name, entry, edit, binDir, binary, copiesBinary };
}

function chooseConflist({ configFiles, confDir }: CniPaths, network?: string): { path: string; conflist: Conflist } {
  const file = configFiles.find(({ conflist }) => !network || (conflist.ok && conflist.value.name === network));
  if (!file)
    throw new Error(
      `${confDir} has no CNI configuration${network ? ` for ${network}` : ""}; name the directory with --conf-dir`,
    );
  const { path } = file;
  const refuse = (why: string) => new Error(`${path} is left as it was: ${why}`);
  if (!file.conflist.ok) throw refuse(file.conflist.why);

  const conflist = file.conflist.value;
  if (!conflist.isList || !entryOf(conflist, "portmap")) {
    throw refuse(`it has no portmap entry${configFiles.length > 1 ? "; choose another network with --network" : ""}`);
  }
  if (!SUPPORTED_VERSIONS.includes(conflist.cniVersion ?? "")) {
    throw refuse(`its cniVersion must be one of ${SUPPORTED_VERSIONS.join(", ")}`);
  }
  return { path, conflist };
}

export async function applyInstall({ programs, store, cni }: Env, plan: InstallPlan): Promise<void> {
  const { network, entry, edit, binDir, binary, copiesBinary } = plan;
  const edits = edit.after !== edit.before;
  // The binary comes first and must run, because a conflist that names a plugin that does not blocks every pod.
  if (copiesBinary) placeOwnBinary(binary);
  if (copiesBinary || edits) await outputOf(programs, binary, [], { env: { CNI_COMMAND: "VERSION" } });
  if (edits) applyEdit(edit);

  const changes = [
    ...(copiesBinary ? [`copied the binary to ${binary}`] : []),
    ...(edits ? [`wrote the entry to ${edit.path}`] : []),
  ];
  if (changes.length > 0) store.journal([{ event: "install", network, reason: changes.join("; ") }]);
  const note = { confDir: cni().confDir, binDir, entry };
  const known = store.installation.read("current");
  if (!isDeepStrictEqual({ ...known, ...note }, known)) store.installation.write("current", note);
}
