// nerdctl reserves each container's published ports with a `sleep` process that holds their sockets. That process can
// outlive the container, and no other container can then publish those ports.

import { join } from "node:path";
import * as z from "zod/mini";
import { hostPortSchema } from "../cni/ports.ts";
import { once } from "../host/collections.ts";
import { namesIn, readDated } from "../host/files.ts";
import type { Infer } from "../host/schema.ts";
import { readListeners, socketsOf } from "../netns/listeners.ts";
import { processName } from "../netns/processes.ts";

const STATE_DIR = "/run/nerdctl";

export const portHolderSchema = () =>
  z.object({
    /** The CNI container ID. */
    id: z.string(),
    pid: z.int(),
    ports: z.array(hostPortSchema()),
    writtenMs: z.number(),
  });
type PortHolder = Infer<typeof portHolderSchema>;

export function readPortHolders(): PortHolder[] {
  const listeners = once(readListeners);
  return namesIn(STATE_DIR).flatMap((namespace) =>
    namesIn(join(STATE_DIR, namespace)).flatMap((id) => {
      const { text, writtenMs = 0 } = readDated(join(STATE_DIR, namespace, id, "port-reserver.pid")) ?? {};
      const pid = Number(text);
      // The PID may have been reused by another process.
      const sockets = Number.isInteger(pid) && processName(pid) === "sleep" ? socketsOf(pid) : [];
      const ports = sockets.length > 0 ? listeners().filter(({ inode }) => sockets.includes(inode)) : [];
      return ports.length > 0 ? { id: `${namespace}-${id}`, pid, ports, writtenMs } : [];
    }),
  );
}
