import { Failure } from "../host/failure.ts";
import type { Verb } from "./environment.ts";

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
