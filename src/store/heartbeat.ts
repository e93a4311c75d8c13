// The dead man's switch. A DaemonSet can be deleted while a node is down, and nothing would then tell that node's plugin
// to stop. So an entry with `requireWatch` enforces only while its watch keeps saying that it may.

import type { Mode } from "../cni/settings.ts";
import type { BootStamp } from "../host/boot-stamp.ts";
import type { Store } from "./store.ts";

export const HEARTBEAT = "heartbeat";

/** Long enough for a pod to be replaced. */
const LAPSE_SECONDS = 120;
/** After a boot, pods start before the watch does, and the kubelet may first have to wait for its API server. */
const BOOT_SECONDS = 300;

/** The mode that the DaemonSet's watch allows. Undefined if none has been alive lately. */
export function watchedMode({ last }: Pick<Store, "last">, now: BootStamp): Mode | undefined {
  const beat = last.read(HEARTBEAT);
  const isRecent = beat?.boot === now.boot ? now.uptime - beat.uptime < LAPSE_SECONDS : now.uptime < BOOT_SECONDS;
  return isRecent ? beat?.mode : undefined;
}
