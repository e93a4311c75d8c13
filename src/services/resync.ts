// `ledger repair --services`. ledger never writes kube-proxy's rules: it only makes kube-proxy write them again.

import type { Family } from "../cni/address.ts";
import { isFromHere, secondsSince } from "../host/boot-stamp.ts";
import { openTable } from "../netfilter/iptables/restore.ts";
import { type IptablesMode, iptablesIn } from "../netfilter/iptables/tools.ts";
import { apply, underLock } from "../sweep/apply.ts";
import type { Env } from "../sweep/env.ts";

/** The minimum time between resyncs. In a large cluster a full sync can take minutes, and delays all other changes. */
const COOLDOWN_SECONDS = 600;

/** kube-proxy polls this empty chain in the mangle table, and rewrites all of its rules when the chain is gone. */
const CANARY = "KUBE-PROXY-CANARY";

/** Deletes the canary. Throws with the cause if it did not. */
export const resyncProxy = (env: Env, mode: IptablesMode, family: Family): Promise<void> =>
  underLock(env, async (locked) => {
    const key = `${mode}-${family}`;
    throwIfCoolingDown(env, key);
    const iptables = await iptablesIn(env.programs, mode);
    if (!iptables) throw new Error(`${mode} is not installed`);
    const mangle = openTable(env.programs, iptables, family, "mangle");
    if (!(await mangle.list([CANARY], { keepsAll: true })).has(CANARY))
      throw new Error(`${CANARY} is gone already, so kube-proxy is about to resync, or does not run`);
    // Record the time before the change, so that a full disk cannot disable the cooldown.
    env.store.last.write(key, env.dataplane.now());
    const steps = { deleteChain: [{ iptables, family, table: "mangle", chain: CANARY }] };
    const reason = `deleted kube-proxy's canary in ${mode} ${family}`;
    const [result] = await apply(locked, [{ kind: "repair", code: "resync", reason, steps }]);
    if (!result?.failure) return;
    env.store.last.remove(key);
    throw result.failure;
  });

function throwIfCoolingDown({ store, dataplane }: Env, key: string): void {
  const last = store.last.read(key);
  const now = dataplane.now();
  const wait = last && isFromHere(last, now) ? COOLDOWN_SECONDS - secondsSince(last, now) : 0;
  if (wait > 0)
    throw new Error(
      `it was asked to resync under ${COOLDOWN_SECONDS / 60} minutes ago; wait ${Math.ceil(wait)} s, or restart it`,
    );
}
