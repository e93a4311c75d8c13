// What the CNI specification asks of every call: its variables, its version, and the form of an error.

import { Failure, type FailureCode } from "../host/failure.ts";
import { isInterfaceName, isName, NAME_RULE } from "./names.ts";

export type Environment = Record<string, string | undefined>;

const REQUIRED = {
  ADD: ["CNI_CONTAINERID", "CNI_NETNS", "CNI_IFNAME"],
  DEL: ["CNI_CONTAINERID", "CNI_IFNAME"],
  CHECK: ["CNI_CONTAINERID", "CNI_NETNS", "CNI_IFNAME"],
  GC: ["CNI_PATH"],
  STATUS: [],
  VERSION: [],
} satisfies Record<string, string[]>;

export type Verb = keyof typeof REQUIRED;

export interface Invocation {
  verb: Verb;
  id: string;
  ifname: string;
  netns: string;
  args: string;
  cniPath: string;
}

const isVerb = (text: string): text is Verb => Object.hasOwn(REQUIRED, text);

export function parseEnvironment(env: Environment): Invocation {
  const { CNI_COMMAND: verb = "", CNI_CONTAINERID: id = "", CNI_IFNAME: ifname = "" } = env;
  if (!isVerb(verb)) throw refuse("unknown CNI_COMMAND", `expected one of ${Object.keys(REQUIRED).join(", ")}`);

  const required: string[] = REQUIRED[verb];
  const unset = required.filter((variable) => !env[variable]);
  if (unset.length > 0) throw refuse(`${verb} needs ${unset.join(", ")}`);
  if (required.includes("CNI_CONTAINERID") && !isName(id)) throw refuse("invalid CNI_CONTAINERID", NAME_RULE);
  if (required.includes("CNI_IFNAME") && !isInterfaceName(ifname)) {
    throw refuse("invalid CNI_IFNAME", "must be 1 to 15 bytes without '/', ':' or white space, and not '.' or '..'");
  }
  return { verb, id, ifname, netns: env.CNI_NETNS ?? "", args: env.CNI_ARGS ?? "", cniPath: env.CNI_PATH ?? "" };
}

const refuse = (message: string, hint?: string) => new Failure("cni-environment", message, { hint });

export const LATEST_VERSION = "1.1.0";
export const SUPPORTED_VERSIONS = ["0.3.0", "0.3.1", "0.4.0", "1.0.0", LATEST_VERSION];

const INTRODUCED_IN: Partial<Record<Verb, string>> = { CHECK: "0.4.0", GC: "1.1.0", STATUS: "1.1.0" };

export function requireVersion(verb: Verb, version: unknown): string {
  if (typeof version !== "string" || !SUPPORTED_VERSIONS.includes(version)) {
    const hint = `supported: ${SUPPORTED_VERSIONS.join(", ")}`;
    throw new Failure("cni-version", "unsupported cniVersion", { hint });
  }
  const first = INTRODUCED_IN[verb];
  if (first && SUPPORTED_VERSIONS.indexOf(version) < SUPPORTED_VERSIONS.indexOf(first)) {
    throw new Failure("cni-version", `${verb} needs cniVersion ${first} or later`);
  }
  return version;
}

const CNI_ERROR_CODES: Partial<Record<FailureCode, number>> = {
  "cni-version": 1,
  "cni-environment": 4,
  "cni-io": 5,
  "cni-undecodable": 6,
  "cni-config": 7,
  "cni-rules-missing": 100,
};

/** Only a failure with a CNI error code fails the call. Any other is a problem in `ledger`, and must not fail a pod. */
export const failsTheCall = ({ code }: Failure): boolean => code in CNI_ERROR_CODES;

export const errorDocument = ({ code, message, hint = "" }: Failure, cniVersion: string): string =>
  JSON.stringify({ cniVersion, code: CNI_ERROR_CODES[code], msg: reword(message), details: reword(hint) });

/** containerd and cri-dockerd treat a DEL error that contains one of these phrases as a success. */
function reword(text: string): string {
  return text.replace(/not found|no such file or directory/gi, (phrase) => phrase.replaceAll(" ", "-"));
}
