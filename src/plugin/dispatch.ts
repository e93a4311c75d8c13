import { parseCall } from "../cni/call.ts";
import { decodeDocument, MAX_BYTES } from "../cni/document.ts";
import {
  type Environment,
  errorDocument,
  failsTheCall,
  LATEST_VERSION,
  parseEnvironment,
  SUPPORTED_VERSIONS,
} from "../cni/protocol.ts";
import { describeUnknownKeys, parseSettings } from "../cni/settings.ts";
import { asFailure, attempt, Failure } from "../host/failure.ts";
import type { Stdio } from "../host/stdio.ts";
import { WHOLE_NODE } from "./env.ts";
import { openSession, type Session, serve } from "./session.ts";
import { requestSweep } from "./spool.ts";

const HANDLERS = {
  ADD: async (session: Session) => (await import("./add.ts")).add(session),
  DEL: async (session: Session) => (await import("./del.ts")).del(session),
  CHECK: async (session: Session) => (await import("./check.ts")).check(session),
  // The list of valid attachments is one runtime's view, and may be absent or null. It proves no death.
  GC: (session: Session) => requestSweep(session, WHOLE_NODE),
};

/** The only place that writes to stdout. Returns the exit status. */
export async function runPlugin(env: Environment, stdio: Stdio): Promise<number> {
  let cniVersion = LATEST_VERSION;
  try {
    const invocation = parseEnvironment(env);
    const { verb } = invocation;
    if (verb === "VERSION") {
      stdio.out(`${JSON.stringify({ cniVersion: askedVersion(stdio), supportedVersions: SUPPORTED_VERSIONS })}\n`);
      return 0;
    }
    const document = decodeDocument(stdio.read(MAX_BYTES));
    cniVersion = SUPPORTED_VERSIONS.find((version) => version === document.fields.cniVersion) ?? cniVersion;
    const call = parseCall(invocation, document);
    // No trouble of ours keeps us from serving an ADD.
    if (verb === "STATUS") return 0;

    const parsed = parseSettings(document.fields);
    const { settings, errors } = parsed;
    if (verb === "ADD" && errors.length > 0)
      throw new Failure("cni-config", "invalid ledger setting", { hint: errors.join("; ") });
    const session = openSession(call, settings, env, stdio);
    for (const error of errors)
      session.failures.problem("bad-setting", `${error}; nothing is removed until that is mended`);
    for (const warning of describeUnknownKeys(parsed)) session.failures.warn("bad-setting", warning);

    // The result comes first, so that it is there however the call ends.
    if (verb === "ADD") stdio.out(`${document.prevResultText}\n`);
    await serve(session, HANDLERS[verb], stdio);
    return 0;
  } catch (error) {
    const thrown = asFailure(error);
    const failure = failsTheCall(thrown)
      ? thrown
      : new Failure("cni-io", "cannot read the call", { hint: thrown.message });
    stdio.out(`${errorDocument(failure, cniVersion)}\n`);
    return 1;
  }
}

/** VERSION must always answer, even to an empty or malformed stdin. */
function askedVersion(stdio: Stdio): string {
  const asked = attempt(() =>
    stdio.isTerminal() ? undefined : decodeDocument(stdio.read(MAX_BYTES)).fields.cniVersion,
  );
  return asked.ok && typeof asked.value === "string" ? asked.value : LATEST_VERSION;
}
