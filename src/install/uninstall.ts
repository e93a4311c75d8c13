import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { describePod } from "../cni/args.ts";
import { readResultCache } from "../cni/cache.ts";
import { entryOf } from "../cni/conflist.ts";
import { sleep } from "../host/clock.ts";
import { distinct } from "../host/collections.ts";
import { removeIfPresent } from "../host/files.ts";
import { shortId } from "../host/text.ts";
import { findEndpoints } from "../runtimes/known.ts";
import type { Env } from "../sweep/env.ts";
import { withoutEntry } from "./entry.ts";
import { applyEdit, type Edit, planEdit } from "./files.ts";

/** containerd and CRI-O watch the directory. cri-dockerd reads it every 5 s. */
const RELOAD_MS = { watching: 1000, polling: 6000 };

export interface Uninstall {
  edits: Edit[];
  binary?: string;
  /** Pods whose DEL may replay a conflist that names `ledger`. While there are any, the binary stays. */
  callers: string[];
}

export async function uninstall({ settings, store, cni }: Env, dryRun: boolean): Promise<Uninstall> {
  const { configFiles, binDirs } = cni();
  const edits = configFiles.flatMap(({ path, conflist }) => {
    if (conflist.ok) return entryOf(conflist.value, "ledger") ? planEdit(path, withoutEntry) : [];
    if (readFileSync(path, "latin1").includes('"ledger"'))
      throw new Error(`${path} names ledger but cannot be edited: ${conflist.why}`);
    return [];
  });
  const binary = binDirs.map((dir) => join(dir, "ledger")).find((path) => existsSync(path));

  if (!dryRun && edits.length > 0) {
    edits.forEach(applyEdit);
    store.journal(edits.map(({ path }) => ({ event: "uninstall", reason: `took the entry out of ${path}` })));
    // Until the runtime has read the change, it still calls us.
    const polls = findEndpoints().some((endpoint) => endpoint.polls);
    await sleep(polls ? RELOAD_MS.polling : RELOAD_MS.watching);
  }
  const cached = readResultCache(settings.cacheDirs).filter(({ conflist }) => !conflist || entryOf(conflist, "ledger"));
  const callers = distinct(cached.map(({ pod, id }) => (pod ? describePod(pod) : shortId(id))));
  if (!dryRun && binary && callers.length === 0) {
    removeIfPresent(binary);
    store.installation.remove("current");
    store.journal([{ event: "uninstall", reason: `removed ${binary}` }]);
  }
  return { edits, binary, callers };
}
