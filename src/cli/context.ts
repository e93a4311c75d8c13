import { dirname } from "node:path";
import { conflistsOf, entryOf, readConfigFiles } from "../cni/conflists.ts";
import { detectPlatform } from "../config/platforms.ts";
import { DEFAULT_SETTINGS, parseSettings } from "../config/settings.ts";
import type { Site } from "../doctor/diagnose.ts";
import type { Reach } from "../firewall/rules.ts";
import { attempt } from "../host/attempt.ts";
import { deadlineIn } from "../host/clock.ts";
import { programsOn, STANDARD_PATH, splitPath } from "../host/programs.ts";
import type { Stdio } from "../host/stdio.ts";
import { distinct } from "../host/text.ts";
import type { AttachmentRecord } from "../store/formats.ts";
import { openJournal } from "../store/journal.ts";
import { installation } from "../store/notes.ts";
import { goodRecords, readRecordFiles } from "../store/records.ts";
import { openNode } from "../sweep/real-node.ts";
import { type Survey, survey } from "../sweep/survey.ts";
import { type Flags, keysOf } from "./flags.ts";

/** Long enough for a whole nat table beside kube-proxy in legacy mode, and short enough for a timer. */
const BUDGET_MS = 120_000;

export interface Context extends Site {
  flags: Flags;
  stdio: Stdio;
  platform: string;
  /** As they were when the command began. */
  records: AttachmentRecord[];
}

/** Flags come first, then the conflist's own entry, then the defaults. */
export function openContext(command: string, flags: Flags, stdio: Stdio): Context {
  const platform = detectPlatform();
  const installed = installation.read(flags["data-dir"] ?? DEFAULT_SETTINGS.dataDir, "current");
  const confDir = flags["conf-dir"] ?? installed?.confDir ?? platform.confDir;
  const configFiles = readConfigFiles(confDir);
  const entry =
    conflistsOf(configFiles).flatMap((conflist) => entryOf(conflist, "ledger") ?? [])[0] ?? installed?.entry;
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

  return {
    caller: "command",
    flags,
    stdio,
    settings,
    confDir,
    configFiles,
    binDirs,
    records,
    platform: confDir === platform.confDir ? platform.name : "custom paths",
    programs: programsOn(path, deadlineIn(BUDGET_MS)),
    journal: flags["dry-run"] ? () => undefined : openJournal(settings.dataDir, command, stdio.err),
  };
}

/** Reads and judges everything, and changes nothing. */
export function surveyNode(context: Context, depth: Reach["depth"]): Promise<Survey> {
  const { graceSeconds } = context.settings;
  return survey(openNode(context, { depth }), { graceSeconds, thorough: true, withLeases: true });
}
