import * as z from "zod/mini";
import { describeInvalid } from "../cni/schema.ts";

export const MODES = ["enforce", "report"] as const;
export type Mode = (typeof MODES)[number];

const absolutePath = () => z.string().check(z.regex(/^\/[^\0]*$/, "must be an absolute path"));

/** Functions, because most entries set no key and need no schema. */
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

/** What the specification lets any entry, or any runtime, put beside a plugin's own keys. */
const PROTOCOL_KEYS = "type name cniVersion cniVersions capabilities runtimeConfig prevResult args ipam dns".split(" ");

export interface ParsedSettings {
  settings: Settings;
  errors: string[];
  unknownKeys: string[];
}

/** Each key stands alone, so that one bad value does not send a DEL to the wrong data directory. */
export function parseSettings(entry: Record<string, unknown>, base = DEFAULT_SETTINGS): ParsedSettings {
  const settings = { ...base };
  const errors = [];
  for (const [key, schema] of Object.entries(KEYS)) {
    if (entry[key] == null) continue;
    const parsed = z.object({ [key]: schema() }).safeParse(entry);
    if (parsed.success) Object.assign(settings, parsed.data);
    else errors.push(describeInvalid(parsed.error));
  }
  // We cannot tell what the operator meant, so nothing is removed on their behalf.
  if (errors.length > 0) settings.mode = "report";
  const isKnown = (key: string) =>
    Object.hasOwn(KEYS, key) || PROTOCOL_KEYS.includes(key) || key.startsWith("cni.dev/");
  return { settings, errors, unknownKeys: Object.keys(entry).filter((key) => !isKnown(key)) };
}

export const describeUnknownKey = (key: string): string =>
  `unknown key ${JSON.stringify(key)} is ignored; ledger's keys are ${Object.keys(KEYS).join(", ")}`;
