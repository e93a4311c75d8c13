// `ledger repair --services`. ledger never writes kube-proxy's rules: it only has kube-proxy write them again.

import type { Family } from "../cni/address.ts";
import { isFromElsewhere, secondsSince } from "../host/boot-stamp.ts";
import type { IptablesMode } from "../netfilter/iptables/tools.ts";
import type { Env } from "./env.ts";
import type { Outcome } from "./outcome.ts";
import { withWriter } from "./writer.ts";

/** A full sync can take minutes in a large cluster, and no other change is written meanwhile. */
const PAUSE_SECONDS = 600;

function requireRest({ store, dataplane }: Env, key: string): void {
  const last = store.last.read(key);
  const now = dataplane.now();
  const wait = last?.boot === now.boot && !isFromElsewhere(last, now) ? PAUSE_SECONDS - secondsSince(last, now) : 0;
  if (wait > 0)
    throw new Error(
      `it was asked to resync under ${PAUSE_SECONDS / 60} minutes ago; wait ${Math.ceil(wait)} s, or restart it`,
    );
}

/** Throws, with the cause, if kube-proxy was not asked. */
export async function resyncProxy(env: Env, mode: IptablesMode, family: Family, dryRun: boolean, outcome: Outcome) {
  const key = `${mode}-${family}`;
  if (dryRun) return requireRest(env, key);
  await withWriter(env, outcome, async (writer) => {
    requireRest(env, key);
    // The note comes first, so that a disk which takes none does not lift the limit.
    env.store.last.write(key, env.dataplane.now());
    const asked = await writer.resyncProxy(mode, family);
    if (asked.ok) return;
    env.store.last.remove(key);
    throw asked.error;
  });
}
