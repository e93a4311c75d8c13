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
  // GC's list of valid attachments is ignored. It is one runtime's view and may be absent, so it proves no pod dead.
  GC: (session: Session) => requestSweep(session, WHOLE_NODE),
};

/** Serves one CNI call, and returns the exit status. No other code of the plugin writes to stdout. */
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
    // STATUS always succeeds, because no failure in `ledger` makes an ADD fail.
    if (verb === "STATUS") return 0;

    const parsed = parseSettings(document.fields);
    const { settings, errors } = parsed;
    if (verb === "ADD" && errors.length > 0)
      throw new Failure("cni-config", "invalid ledger setting", { hint: errors.join("; ") });
    const session = openSession(call, settings, env, stdio);
    for (const error of errors)
      session.failures.problem("bad-setting", `${error}; nothing is removed until that is fixed`);
    for (const warning of describeUnknownKeys(parsed)) session.failures.warn("bad-setting", warning);

    // Print the result first, so that the runtime gets it even if the watchdog ends the call.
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
