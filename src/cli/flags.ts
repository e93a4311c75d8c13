// Every flag, with its help text and its validation.

import { resolve } from "node:path";
import { parseArgs } from "node:util";
import { closestMatch } from "leven";
import * as z from "zod/mini";
import { canonicalAddress } from "../cni/address.ts";
import { nameSchema } from "../cni/names.ts";
import { MODES } from "../cni/settings.ts";
import { attempt, Failure } from "../host/failure.ts";
import { describeInvalid } from "../host/schema.ts";
import { EVENTS } from "../store/formats.ts";

/** The schema of a string that `convert` accepts. `expectation` is the error if it returns undefined. */
function converted<Value>(expectation: string, convert: (text: string) => Value | undefined) {
  return z.pipe(z.string().check(z.refine((text) => convert(text) !== undefined, expectation)), z.transform(convert));
}

const MILLISECONDS: Record<string, number> = { ms: 1, s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 };

/** `30s`, `1h30m`, or a bare number of seconds. */
function parseDuration(text: string): number | undefined {
  if (/^\d+(\.\d+)?$/.test(text)) return Number(text) * 1000;
  if (!/^(\d+(\.\d+)?(ms|s|m|h|d))+$/.test(text)) return undefined;
  return [...text.matchAll(/([\d.]+)([a-z]+)/g)].reduce(
    (sum, [, amount, unit = ""]) => sum + Number(amount) * (MILLISECONDS[unit] ?? 0),
    0,
  );
}

function parseMoment(text: string): number | undefined {
  const ago = parseDuration(text);
  if (ago !== undefined) return Date.now() - ago;
  return /^\d{4}-\d\d-\d\d/.test(text) && Date.parse(text) > 0 ? Date.parse(text) : undefined;
}

function parseListen(text: string): { host?: string; port: number } | undefined {
  const [, host, port] = /^\[?([\w.:-]*?)\]?:(\d{1,5})$/.exec(text) ?? [];
  return port && Number(port) <= 65535 ? { host: host || undefined, port: Number(port) } : undefined;
}

const path = converted("must name a path", (text) => (text ? resolve(text) : undefined));
const input = z.pipe(
  z.transform((text) => (text === "-" ? "/dev/stdin" : text)),
  path,
);
const endpoint = converted("must be unix:///PATH or none", (text) => {
  if (text === "none" || /^unix:\/\/\/./.test(text)) return text;
  return text.startsWith("/") ? `unix://${text}` : undefined;
});
const seconds = converted("must be a number of seconds", (text) =>
  /^\d+(\.\d+)?$/.test(text) ? Number(text) : undefined,
);
const interval = converted("must be a duration from 10ms to 1d, such as 30s", (text) => {
  const milliseconds = parseDuration(text) ?? 0;
  return milliseconds >= 10 && milliseconds <= 86_400_000 ? milliseconds : undefined;
});

const objectName = converted("must be NAMESPACE/NAME", (text) => {
  const [, namespace, name] = /^([a-z0-9][a-z0-9-]*)\/([a-z0-9][a-z0-9.-]*)$/.exec(text) ?? [];
  return namespace && name ? { namespace, name } : undefined;
});

const flag = (help: string) => ({ help, value: "", schema: z.boolean(), repeats: false });
const option = <Schema extends z.ZodMiniType>(value: string, schema: Schema, help: string) => ({
  help,
  value,
  schema,
  repeats: false,
});
const list = <Schema extends z.ZodMiniType>(value: string, item: Schema, help: string) => ({
  help,
  value,
  schema: z.array(item),
  repeats: true,
});

const COMMON = {
  json: flag("print JSON"),
  verbose: flag("print every entry, with raw rules and all witnesses"),
  "dry-run": flag("change nothing"),
  "data-dir": option("DIR", path, "the ledger (/var/lib/cni/ledger)"),
  "lease-dir": option("DIR", path, "host-local's leases (/var/lib/cni/networks)"),
  "cache-dir": list("DIR", path, "libcni's result cache; repeats"),
  "runtime-endpoint": list("URL", endpoint, "unix:///PATH of a CRI or Docker socket, or none; repeats"),
  "grace-seconds": option("N", seconds, "how long a new lease may be without an interface (120)"),
  "conf-dir": option("DIR", path, "the conflists (as given to install, else detected)"),
  "bin-dir": option("DIR", path, "the CNI plugins (as given to install, else detected)"),
};

const FLAGS = {
  ...COMMON,
  network: option("NETWORK", nameSchema(), "only this network"),
  id: option("ID", z.string().check(z.minLength(1)), "only this container; any unambiguous prefix"),
  force: flag("overrule the verdict"),
  all: flag("also collect leases, ipMasq and firewall rules, and result files"),
  "no-all": flag("switch --all off in the entry"),
  from: option(
    "ADDRESS",
    converted("must be an IP address", canonicalAddress),
    "the client (anybody outside this node)",
  ),
  since: option(
    "WHEN",
    converted("must be a duration such as 2h, or an ISO date", parseMoment),
    "a duration such as 2h, or an ISO date",
  ),
  event: list("EVENT", z.enum(EVENTS), "only this event, such as remove; repeats"),
  pod: option("POD", z.string().check(z.minLength(1)), "only this [NAMESPACE/]POD; the start of its name is enough"),
  mode: option("MODE", z.enum(MODES), "the entry's mode: enforce, or report to remove nothing"),
  "drop-in": flag("put the entry in a libcni drop-in, which rewrites of the conflist leave alone"),
  interval: option("DURATION", interval, "between sweeps (30s)"),
  once: flag("sweep once and exit"),
  listen: option(
    "HOST:PORT",
    converted("must be HOST:PORT", parseListen),
    "serve /healthz, /readyz, and in watch /metrics",
  ),
  repair: flag("also bring back missing rules"),
  "keep-installed": flag("install, and put the entry back when the conflist is overwritten"),
  "sweep-only": flag("expect no entry in the chain, as where the conflist's owner allows none"),
  "daemon-set": option(
    "NAMESPACE/NAME",
    objectName,
    "follow this pod's DaemonSet and the Node's label cni-ledger/mode, and uninstall when no pod will take its place",
  ),
  "pod-condition": option("NAMESPACE/NAME", objectName, "keep the condition HostPortProblem on this, our own, Pod"),
  "node-report": option(
    "NAME",
    z.string().check(z.minLength(1)),
    "keep a report for `ledger status` on the Node, as the pod of this name",
  ),
  events: flag("report removals, findings and outages as Kubernetes Events"),
  "node-condition": flag("keep the Node's condition HostPortProblem; uninstall removes it"),
  "check-services": flag("also check kube-proxy's rules against the Services"),
  services: flag("have kube-proxy rewrite its rules"),
  kubeconfig: option("FILE", path, "credentials for the Kubernetes API"),
  context: option("NAME", z.string().check(z.minLength(1)), "the kubeconfig's context (its current one)"),
  "node-name": option(
    "NAME",
    z.string().check(z.regex(/^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$/, "must be the name of a Node")),
    "this node's name in Kubernetes ($NODE_NAME, else the host name)",
  ),
  stay: flag("go on trying, and then keep running, as a DaemonSet's pod must"),
  output: option("FILE", path, "replace this file instead of printing"),
  snapshot: option("FILE", input, "read this file of `ledger snapshot` in place of the node; needs no root"),
  rules: option("FILE", input, "read only these rules, as iptables or nft printed them; needs no root"),
};

type FlagName = keyof typeof FLAGS;
export type Flags = { [Key in FlagName]?: z.output<(typeof FLAGS)[Key]["schema"]> };

const isFlagName = (key: string): key is FlagName => Object.hasOwn(FLAGS, key);
export const COMMON_FLAGS = Object.keys(COMMON).filter(isFlagName);

const optionsFor = (keys: FlagName[]) =>
  Object.fromEntries(
    keys.map((key) => [key, { type: FLAGS[key].value ? "string" : "boolean", multiple: FLAGS[key].repeats }] as const),
  );

/** The arguments that are neither a flag nor a flag's value. A value may be spelt like a command. */
export function positionalsIn(args: string[]): { index: number; value: string }[] {
  const options = optionsFor(Object.keys(FLAGS).filter(isFlagName));
  return parseArgs({ args, options, strict: false, tokens: true }).tokens.filter(
    (token) => token.kind === "positional",
  );
}

export function parseFlags(args: string[], commandFlags: FlagName[]): { flags: Flags; positionals: string[] } {
  const options = optionsFor([...COMMON_FLAGS, ...commandFlags]);
  const parsed = attempt(() => parseArgs({ args, options, allowPositionals: true }));
  if (!parsed.ok) {
    const [, unknown] = /^Unknown option '(--[^']+)'/.exec(parsed.error.message) ?? [];
    const meant = unknown
      ? suggestion(
          unknown,
          Object.keys(options).map((key) => `--${key}`),
        )
      : "";
    throw new Failure("usage", parsed.error.message.replace(/\. To specify.*/s, "") + meant);
  }

  const flags: Flags = {};
  for (const [key, value] of Object.entries(parsed.value.values)) {
    if (!isFlagName(key)) continue;
    const checked = z.object({ [`--${key}`]: FLAGS[key].schema }).safeParse({ [`--${key}`]: value });
    if (!checked.success) throw new Failure("usage", describeInvalid(checked.error).replace(/\.\d+ /, " "));
    Object.assign(flags, { [key]: checked.data[`--${key}`] });
  }
  if (flags.all && flags["no-all"]) throw new Failure("usage", "--all does not go with --no-all");
  return { flags, positionals: parsed.value.positionals };
}

/** The end of an error about a mistyped word. Empty if no known word is like it. */
export function suggestion(typed: string, known: string[]): string {
  const meant =
    known.find((word) => word.startsWith(typed)) ?? closestMatch(typed.toLowerCase(), known, { maxDistance: 2 });
  return meant ? `; did you mean ${meant}?` : "";
}

export const describeFlags = (keys: FlagName[]) =>
  keys.map((key) => ({ key, value: FLAGS[key].value, help: FLAGS[key].help }));

/** The keys of the conflist entry that these flags set. */
export function keysOf(flags: Flags): Record<string, unknown> {
  const keys = {
    dataDir: flags["data-dir"],
    leaseDir: flags["lease-dir"],
    cacheDirs: flags["cache-dir"],
    runtimeEndpoints: flags["runtime-endpoint"]?.filter((url) => url !== "none"),
    graceSeconds: flags["grace-seconds"],
    mode: flags.mode,
    collectAll: flags.all || (flags["no-all"] && false),
  };
  return Object.fromEntries(Object.entries(keys).filter(([, value]) => value !== undefined));
}
