import { dirname } from "node:path";
import { entryOf } from "../cni/conflist.ts";
import { conflistsOf, readConfigFiles } from "../config/conf-dir.ts";
import { detectPlatform } from "../config/platforms.ts";
import { DEFAULT_SETTINGS, parseSettings } from "../config/settings.ts";
import { attempt } from "../host/attempt.ts";
import { deadlineIn } from "../host/clock.ts";
import { distinct } from "../host/collections.ts";
import { programsOn, STANDARD_PATH, splitPath } from "../host/programs.ts";
import type { Stdio } from "../host/stdio.ts";
import { openJournal } from "../store/journal.ts";
import { openNotes } from "../store/notes.ts";
import { goodRecords } from "../store/record.ts";
import { readRecordFiles } from "../store/records.ts";
import { openStore } from "../store/store.ts";
import { openDataplane } from "../sweep/dataplane.ts";
import type { Env } from "../sweep/env.ts";
import { type Flags, keysOf } from "./flags.ts";

/** Long enough for a whole nat table beside kube-proxy in legacy mode, and short enough for a timer. */
const BUDGET_MS = 120_000;

export interface Context extends Env {
  flags: Flags;
  stdio: Stdio;
  platform: string;
}

/** Flags come first, then the conflist's own entry, then the defaults. */
export function openContext(command: string, flags: Flags, stdio: Stdio): Context {
  const platform = detectPlatform();
  const installed = openNotes(flags["data-dir"] ?? DEFAULT_SETTINGS.dataDir).installation.read("current");
  const confDir = flags["conf-dir"] ?? installed?.confDir ?? platform.confDir;
  const entry =
    conflistsOf(readConfigFiles(confDir)).flatMap((conflist) => entryOf(conflist, "ledger") ?? [])[0] ??
    installed?.entry;
  const { settings } = parseSettings(keysOf(flags), parseSettings(entry ?? {}).settings);

  // A ledger that cannot be read is reported by the survey. Here it only costs us hints.
  const stored = attempt(() => goodRecords(readRecordFiles(settings.dataDir)));
  const records = stored.ok ? stored.value : [];
  // A timer's PATH may lack the iptables that the runtime's had.
  const recordedTools = records.flatMap(({ firewall }) => (firewall ? dirname(firewall.program) : []));
  const path = distinct([
    ...splitPath(process.env.PATH),
    ...recordedTools,
    ...STANDARD_PATH,
    ...(platform.toolDirs ?? []),
  ]);
  const recordedPlugins = records.flatMap(({ cniPath }) => splitPath(cniPath));
  const named = flags["bin-dir"] ?? installed?.binDir;
  const binDirs = distinct([
    ...(named ? [named] : []),
    ...recordedPlugins,
    ...(flags["bin-dir"] ? [] : platform.binDirs),
  ]);

  const store = openStore(
    settings.dataDir,
    flags["dry-run"] ? () => undefined : openJournal(settings.dataDir, command, stdio.err),
  );
  const base = { caller: "command", settings, store, programs: programsOn(path, deadlineIn(BUDGET_MS)) } as const;
  return {
    ...base,
    dataplane: openDataplane(base),
    cni: () => ({ confDir, configFiles: readConfigFiles(confDir), binDirs }),
    flags,
    stdio,
    platform: confDir === platform.confDir ? platform.name : "custom paths",
  };
}
