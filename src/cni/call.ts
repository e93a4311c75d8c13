// Parses and validates one CNI call from its environment variables and its stdin.

import * as z from "zod/mini";
import { Failure } from "../host/failure.ts";
import { describeInvalid } from "../host/schema.ts";
import { type ResultSummary, summarizeResult, wireResult } from "./attachment.ts";
import type { Document } from "./document.ts";
import { isName, NAME_RULE, parseArgs, type Workload } from "./names.ts";
import { mappingsFrom, type PortMapping, wireMappings } from "./ports.ts";
import { type Invocation, requireVersion } from "./protocol.ts";

export interface Call extends Invocation, Workload {
  network: string;
  /** Undefined if the entry lacks the `portMappings` capability, in which case the pod may still have ports. */
  mappings?: PortMapping[];
  result?: ResultSummary;
}

const wirePorts = z.object({
  capabilities: z.nullish(z.object({ portMappings: z.nullish(z.boolean()) })),
  runtimeConfig: z.nullish(z.object({ portMappings: wireMappings })),
});

export function parseCall(invocation: Invocation, { fields }: Document): Call {
  requireVersion(invocation.verb, fields.cniVersion);
  const network = fields.name;
  if (typeof network !== "string" || !isName(network)) throw badConfig("invalid network name", NAME_RULE);

  const result = wireResult.safeParse(fields.prevResult);
  const ports = wirePorts.safeParse(fields);
  // Only ADD needs valid ports and a valid result. A DEL that failed here would skip portmap's DEL and the IP release.
  if (invocation.verb === "ADD") {
    if (fields.prevResult == null) throw badConfig("ADD needs prevResult", "chain ledger after portmap in a conflist");
    if (!result.success) throw badConfig("invalid prevResult", describeInvalid(result.error));
    if (!ports.success) throw badConfig("invalid port mappings", describeInvalid(ports.error));
  }
  const mappings = mappingsFrom(ports.data?.runtimeConfig?.portMappings);
  return {
    ...invocation,
    ...parseArgs(invocation.args),
    network,
    mappings: mappings.length > 0 || ports.data?.capabilities?.portMappings ? mappings : undefined,
    result: result.data && summarizeResult(result.data, invocation.ifname),
  };
}

const badConfig = (message: string, hint: string) => new Failure("cni-config", message, { hint });
