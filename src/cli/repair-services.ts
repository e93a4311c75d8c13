import { RESTART_PROXY } from "../doctor/advice.ts";
import { driftIn, notesOn } from "../doctor/checks/services.ts";
import { attemptAsync, Failure, okValue } from "../host/failure.ts";
import { readProxyRules } from "../services/read-rules.ts";
import { resyncProxy } from "../services/resync.ts";
import { describeTable } from "../writers/rules.ts";
import { readServices } from "./cluster.ts";
import type { Context } from "./context.ts";
import { firstOf, report } from "./render/text.ts";

/** With credentials, only the tables that have drifted. Without, the operator's word is taken for it. */
export async function repairServices(context: Context): Promise<number> {
  const { "dry-run": dryRun = false, verbose } = context.flags;
  const reading = await readServices(context);
  if (reading?.ok === false) throw new Error(`cannot check the Services: ${reading.error.message}`);
  const check = okValue(reading);
  const tables = check?.tables ?? (await readProxyRules(context.programs));
  if (check?.notApplicable || tables.length === 0)
    throw new Error(`nothing can be resynced: ${check?.notApplicable ?? "this node has no rules of kube-proxy's"}`);
  const drifted = new Set(
    check ? [...check.mismatches, ...check.missingSharedRules].map(describeTable) : tables.map(describeTable),
  );

  const resynced: string[] = [];
  for (const { backend, family } of tables.filter((table) => drifted.has(describeTable(table)))) {
    const asked = await attemptAsync(async () => {
      if (backend === "nftables") throw new Error(`that mode has no canary, so ${RESTART_PROXY}`);
      await resyncProxy(context, backend, family);
    });
    const table = describeTable({ backend, family });
    if (asked.ok) resynced.push(table);
    else context.failures.problem("write-failed", `kube-proxy does not resync ${table}: ${asked.error.message}`);
  }

  const findings = check ? driftIn(check) : [];
  return report(context, {
    json: { dryRun, findings, resynced: dryRun ? [] : resynced, planned: dryRun ? resynced : [] },
    lines: () => [
      ...firstOf(
        findings.map(({ message }) => message),
        verbose,
      ),
      ...resynced.map((table) => `${dryRun ? "Would delete" : "Deleted"} kube-proxy's canary in ${table}.`),
      ...(resynced.length > 0 && !dryRun
        ? ["It rewrites its rules when it next looks, within about 35 s. Then run ledger doctor again."]
        : []),
      ...(drifted.size === 0 ? ["Found no Service whose rules have drifted."] : []),
    ],

    warnings: [...(check ? notesOn(check) : []).map(({ message }) => new Failure("source-skipped", message))],
  });
}
