// What runs on the node outside CNI: sandboxes that got no ADD, and the host's own servers.

import type { HostPort } from "../cni/ports.ts";
import { attemptAsync, okValue } from "../host/failure.ts";
import { readListeners, socketsOf } from "../netns/listeners.ts";
import { processName } from "../netns/processes.ts";
import { withTimeout } from "../runtimes/ask.ts";
import { sandboxNetwork } from "../runtimes/cri.ts";
import { untracedSandboxes } from "../verdict/cni-use.ts";
import type { Survey } from "../verdict/survey.ts";

const STATUS_TIMEOUT_MS = 3000;

/**
 * Programs that bind a container's port only to reserve it, and never accept on it. nerdctl uses a `sleep` for this.
 */
const PORT_RESERVERS = ["conmon", "podman", "crio", "cri-dockerd", "sleep"];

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

export function readServers({ facts }: Survey): HostPort[] {
  const pids = okValue(facts.evidence.processes)?.hostPids ?? [];
  const reserved = new Set(pids.filter((pid) => PORT_RESERVERS.includes(processName(pid))).flatMap(socketsOf));
  return readListeners().filter(({ inode }) => !reserved.has(inode));
}
