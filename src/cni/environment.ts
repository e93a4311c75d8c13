import { Failure } from "../host/failure.ts";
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
