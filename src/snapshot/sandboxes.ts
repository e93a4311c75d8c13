import { attemptAsync } from "../host/failure.ts";
import { withTimeout } from "../runtimes/ask.ts";
import { sandboxNetwork } from "../runtimes/cri.ts";
import { untracedSandboxes } from "../verdict/cni-use.ts";
import type { Survey } from "../verdict/survey.ts";

const STATUS_TIMEOUT_MS = 3000;

export async function askSandboxNetworks(survey: Survey) {
  const asked = untracedSandboxes(survey)
    .filter(({ runtime }) => runtime.protocol === "CRI")
    .map(
      async ({ runtime: { socket }, sandbox: { id } }) =>
        [
          id,
          await attemptAsync(() => withTimeout(STATUS_TIMEOUT_MS, (signal) => sandboxNetwork(socket, id, signal))),
        ] as const,
    );
  return Object.fromEntries(await Promise.all(asked));
}
