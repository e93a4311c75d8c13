import { closeSync } from "node:fs";
import type { Environment } from "../../cni/environment.ts";
import { raisePriority } from "../../host/priority.ts";
import { inheritedVariables } from "../../host/programs.ts";
import type { SweepRequest } from "../../store/queue.ts";
import type { PluginEnv } from "../env.ts";

/** Puts the request in the backlog, and starts the follow-up unless one runs. Returns what takes the request back. */
export async function startFollowUp(
  env: PluginEnv,
  request: SweepRequest,
  variables: Environment,
): Promise<() => void> {
  const backlog = await env.store.openBacklog(env.view());
  // The request comes first. A follow-up that is ending gives up its claim and then looks again, so none is missed.
  const takeBack = backlog.add(request);
  const claim = backlog.claim();
  if (claim === undefined) return takeBack;

  raisePriority();
  const { PATH, CNI_PATH, LEDGER_BUDGET_MS } = variables;
  // The runtime waits until our stdout and stderr are closed, so the child has neither. Its stdin is the claim.
  const child = process
    .getBuiltinModule("node:child_process")
    .spawn("/proc/self/exe", ["follow-up", JSON.stringify({ name: env.network, ...env.settings })], {
      argv0: "ledger",
      env: { PATH, CNI_PATH, LEDGER_BUDGET_MS, ...inheritedVariables() },
      cwd: "/",
      stdio: [claim, "ignore", "ignore"],
      detached: true,
    });
  closeSync(claim);
  await new Promise((resolve, reject) => child.on("spawn", resolve).on("error", reject));
  return takeBack;
}
