// The settings in `ledger`'s conflist entry.

import * as z from "zod/mini";
import { describeInvalid } from "../host/schema.ts";

export const MODES = ["enforce", "report"] as const;
export type Mode = (typeof MODES)[number];

/** The Node label that sets the mode of the DaemonSet's pod. */
export const MODE_LABEL = "cni-ledger/mode";

const absolutePath = () => z.string().check(z.regex(/^\/[^\0]*$/, "must be an absolute path"));

/** Each schema is built on use, because most entries set no key. */
const KEYS = {
  dataDir: absolutePath,
  leaseDir: absolutePath,
  cacheDirs: () => z.array(absolutePath()),
  runtimeEndpoints: () => z.optional(z.array(z.string().check(z.regex(/^unix:\/\/\/[^\0]+$/, "must be unix:///PATH")))),
  graceSeconds: () => z.number().check(z.minimum(0)),
  mode: () => z.enum(MODES),
  collectAll: () => z.boolean(),
  requireWatch: () => z.boolean(),
};

export type Settings = { [Key in keyof typeof KEYS]: z.output<ReturnType<(typeof KEYS)[Key]>> };

export const DEFAULT_SETTINGS: Settings = {
  dataDir: "/var/lib/cni/ledger",
  leaseDir: "/var/lib/cni/networks",
  cacheDirs: ["/var/lib/cni/results", "/var/lib/cni/cache/results", "/var/lib/cni/multus/results"],
  runtimeEndpoints: undefined,
  graceSeconds: 120,
  mode: "enforce",
  collectAll: false,
  requireWatch: false,
};

/** The keys that the CNI specification allows in any entry, or lets a runtime add. */
const PROTOCOL_KEYS = "type name cniVersion cniVersions capabilities runtimeConfig prevResult args ipam dns".split(" ");

interface ParsedSettings {
  settings: Settings;
  errors: string[];
  unknownKeys: string[];
  /** An unknown key that looks like an attempt to set the mode. */
  misspeltMode?: string;
}

/** Each key is parsed separately, so that one bad value does not send a DEL to the wrong data directory. */
export function parseSettings(entry: Record<string, unknown>, base = DEFAULT_SETTINGS): ParsedSettings {
  const settings = { ...base };
  const errors = [];
  for (const [key, schema] of Object.entries(KEYS)) {
    if (entry[key] == null) continue;
    const parsed = z.object({ [key]: schema() }).safeParse(entry);
    if (parsed.success) Object.assign(settings, parsed.data);
    else errors.push(describeInvalid(parsed.error));
  }
  const isKnown = (key: string) =>
    Object.hasOwn(KEYS, key) || PROTOCOL_KEYS.includes(key) || key.startsWith("cni.dev/");
  const unknownKeys = Object.keys(entry).filter((key) => !isKnown(key));
  const misspeltMode = unknownKeys.find((key) => mayMeanReport(key, entry[key]));
  // The operator's intent is unclear, so nothing is removed.
  if (errors.length > 0 || misspeltMode !== undefined) settings.mode = "report";
  return { settings, errors, unknownKeys, misspeltMode };
}

/** True for any key with the value `report`, and for a key spelt like `mode` whose value is not `enforce`. */
function mayMeanReport(key: string, value: unknown): boolean {
  const said = typeof value === "string" ? value.trim().toLowerCase() : undefined;
  return said === "report" || (/^\W*[mode]{3,5}s?\W*$/i.test(key) && said !== "enforce");
}

/** An entry with `requireWatch` enforces only while the DaemonSet's watch does. */
export const modeUnderWatch = ({ mode, requireWatch }: Settings, watched?: Mode): Mode =>
  requireWatch && watched !== "enforce" ? "report" : mode;

export function describeUnknownKeys({ unknownKeys, misspeltMode }: ParsedSettings): string[] {
  return unknownKeys.map((key) => {
    const effect = key === misspeltMode ? "may be meant as mode, so nothing is removed" : "is ignored";
    return `unknown key ${JSON.stringify(key)} ${effect}; ledger's keys are ${Object.keys(KEYS).join(", ")}`;
  });
}
