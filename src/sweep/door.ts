// Every change to a rule, a lease or a flow goes through here, and so is made under the lock, journalled and counted.

import type { Family } from "../cni/address.ts";
import type { Forward } from "../cni/ports.ts";
import { describeForward } from "../cni/ports.ts";
import type { IptablesMode } from "../firewall/iptables/tools.ts";
import type { TableRules } from "../firewall/rules.ts";
import { attemptAsync } from "../host/attempt.ts";
import { distinct } from "../host/collections.ts";
import { abridge, shortId } from "../host/text.ts";
import { subjectOf } from "../verdict/owners.ts";
import type { Removal } from "../verdict/plan.ts";
import type { Reason } from "../verdict/reason.ts";
import type { Reorder } from "../verdict/reorder.ts";
import { describeShortfall, type Shortfall } from "../verdict/repair.ts";
import { leaving } from "./budget.ts";
import type { Env } from "./env.ts";
import { finishFlushes, prepareFlush } from "./flows.ts";
import { lastingRemovals, type Outcome, type Trouble } from "./outcome.ts";
import { reorder, restoreOrder } from "./reorder.ts";
import { openRetries } from "./repeats.ts";
import { toStored } from "./stored.ts";

const LOCK_PATIENCE_MS = { plugin: 1000, command: 5000 };

export interface Door {
  /** Why no further removal may begin. It never stops rules from being put back. */
  closedBy(): Trouble | undefined;
  /** Returns those that failed. With `isolate`, one that fails does not keep the others from going. */
  remove(removals: Removal[], batch: string, isolate: boolean): Promise<Outcome["failed"]>;
  /** Returns false if that failed. */
  putBack(removal: Removal, event: "put-back" | "undo", why: Reason<string>): Promise<boolean>;
  timesPutBack(): number;
  /** Returns why it could not. */
  reorder(reorders: Reorder[]): Promise<string | undefined>;
  restoreOrder(reorder: Reorder): Promise<void>;
  /** Finishes the flushes that earlier runs left under these keys. */
  finishFlushes(keys: string[]): Promise<void>;
  /** Forgets flows that no rule stands behind. Returns false if that failed. */
  unpin(flows: Forward[]): Promise<boolean>;
  /** Writes rules of a live pod's that no plugin can be made to write. Returns why it could not. */
  complete(shortfall: Shortfall, tables: TableRules[]): Promise<string | undefined>;
  /** Has portmap write what is missing. Returns why it could not. */
  rewrite(shortfall: Shortfall): Promise<string | undefined>;
  /** Has kube-proxy rewrite its own rules. Throws if it could not. */
  resyncProxy(mode: IptablesMode, family: Family): Promise<void>;
}

/** What is done through the door is added to `outcome`. */
export function withDoor<Value>(env: Env, outcome: Outcome, action: (door: Door) => Promise<Value>): Promise<Value> {
  const { store, dataplane, programs, budget } = env;
  const patienceMs = Math.min(LOCK_PATIENCE_MS[env.caller], leaving(2 * budget.removalMs, programs.deadline)());
  return store.withLock(patienceMs, async (lock) => {
    if (lock.trouble) outcome.warnings.push({ code: "lock-not-held", reason: lock.trouble });
    const earlier = new Set(outcome.removed);
    try {
      return await action({
        closedBy() {
          if (lock.lost()) return { code: "lock-lost", reason: "another process took over the lock" };
          const isLate = programs.deadline() < budget.secondLookMs;
          return isLate ? { code: "out-of-time", reason: "time ran out" } : undefined;
        },
        remove: (removals, batch, isolate) => remove(env, outcome, removals, batch, isolate),
        putBack: (removal, event, why) => putBack(env, outcome, removal, event, why),
        reorder: (reorders) => reorder(env, outcome, reorders),
        restoreOrder: (made) => restoreOrder(env, outcome, made),
        timesPutBack: () => outcome.putBack.length,
        finishFlushes: (keys) => finishFlushes(env, outcome, keys),
        async unpin(flows) {
          const reason = `forgot the flows ${abridge(distinct(flows.map(describeForward)), 8, ", ")}, which led to no pod`;
          const isDone = await prepareFlush(env, outcome, "forwarded", flows)();
          if (isDone) store.journal([{ event: "flush", code: "address-free", reason }]);
          return isDone;
        },
        async complete({ record }, tables) {
          const written = await attemptAsync(() => dataplane.write.placeRules("putBack", tables));
          const reason = `wrote ${tables.flatMap(({ rules }) => rules.map(({ text }) => text)).join("; ")}`;
          if (written.ok) store.journal([{ event: "repair", ...subjectOf(record), reason }]);
          return written.ok ? undefined : written.why;
        },
        async resyncProxy(mode, family) {
          await dataplane.write.deleteCanary(mode, family);
          store.journal([
            { event: "repair", code: "resync", reason: `deleted kube-proxy's canary in ${mode} ${family}` },
          ]);
        },
        async rewrite(shortfall) {
          const ran = await attemptAsync(() => dataplane.write.runPortmap(shortfall));
          if (ran.ok)
            store.journal([{ event: "repair", ...subjectOf(shortfall.record), reason: describeShortfall(shortfall) }]);
          return ran.ok ? undefined : ran.why;
        },
      });
    } finally {
      const rescues = lastingRemovals(outcome).filter(
        (removal) => !earlier.has(removal) && !removal.isRoutine && removal.cause !== "unused",
      );
      store.raiseTally("removed", rescues.length);
    }
  });
}

const marksOf = ({ id, tables, leases, files = [] }: Removal) => [
  id,
  tables.map(({ rules }) => rules.map(({ text }) => text)),
  leases,
  ...files.map(({ path }) => path),
];

async function remove(env: Env, outcome: Outcome, removals: Removal[], batch: string, isolate: boolean) {
  const { store } = env;
  const { write } = env.dataplane;
  const { isRetry, remember } = openRetries(env, marksOf);
  const journal = (some: Removal[]) =>
    store.journal(some.map((removal) => ({ event: "remove", batch, ...toStored(removal) })));
  journal(removals.filter((removal) => !isRetry(removal)));
  const flush = prepareFlush(
    env,
    outcome,
    "forwarded",
    removals.flatMap(({ forwards }) => forwards),
  );

  const failures = new Map<Removal, string>();
  const taken = await attemptAsync(() =>
    write.removeRules(
      removals.flatMap(({ tables }) => tables),
      isolate,
    ),
  );
  for (const removal of removals) {
    const why = taken.ok ? removal.tables.map((table) => taken.value.get(table)).find(Boolean) : taken.why;
    if (why) failures.set(removal, why);
  }
  // After the rules, so that an address is never handed out while a rule still leads to it.
  const leasing = removals.filter((removal) => removal.leases.length > 0 && !failures.has(removal));
  const released =
    leasing.length > 0
      ? await attemptAsync(() => write.releaseLeases(leasing.flatMap(({ leases }) => leases)))
      : undefined;
  if (released?.ok === false) for (const removal of leasing) failures.set(removal, released.why);
  const filed = removals.filter((removal) => removal.files?.length && !failures.has(removal));
  const unlinked =
    filed.length > 0
      ? await attemptAsync(() => write.removeFiles(filed.flatMap(({ files = [] }) => files)))
      : undefined;
  if (unlinked?.ok === false) for (const removal of filed) failures.set(removal, unlinked.why);
  // A file that was written after it was judged has stayed, and must not be reported as gone.
  const gone = new Set<object>([released, unlinked].flatMap<object>((done) => (done?.ok ? done.value : [])));
  const asDone = (removal: Removal): Removal => ({
    ...removal,
    leases: removal.leases.filter((lease) => gone.has(lease)),
    files: removal.files?.filter((file) => gone.has(file)),
  });

  const failed = [...failures].map(([removal, reason]) => ({
    removal,
    trouble: { code: "write-failed" as const, reason },
  }));
  const removed = removals.filter((removal) => !failures.has(removal));
  store.journal(
    failed
      .filter(({ removal }) => !isRetry(removal))
      .map(({ removal, trouble }) => ({ event: "remove-failed", batch, ...subjectOf(removal), ...trouble })),
  );
  journal(removed.filter(isRetry));
  remember(removed, [...failures.keys()]);
  outcome.removed = [...outcome.removed, ...removed.map(asDone)];
  await flush();
  return failed;
}

async function putBack(
  env: Env,
  outcome: Outcome,
  removal: Removal,
  event: "put-back" | "undo",
  { code, reason }: Reason<string>,
) {
  const { store } = env;
  const { write } = env.dataplane;
  const rules = await attemptAsync(() => write.placeRules("putBack", removal.tables));
  if (rules.ok && rules.value) await prepareFlush(env, outcome, "all", removal.forwards)();
  const leases = await attemptAsync(async () => {
    const files = removal.files?.length ? await write.restoreFiles(removal.files) : [];
    return (removal.leases.length > 0 && (await write.restoreLeases(removal.leases))) || files.length > 0;
  });

  if ([rules, leases].some((restored) => restored.ok && restored.value)) {
    store.journal([{ event, ...subjectOf(removal), code, reason }]);
    outcome.putBack.push(event === "undo" ? removal : { ...removal, code, reason });
  }
  for (const restored of [rules, leases].filter((each) => !each.ok)) {
    outcome.problems.push({
      code: "write-failed",
      reason: `cannot put back all of ${shortId(removal.id ?? "a chain")}: ${restored.why}`,
    });
  }
  return rules.ok && leases.ok;
}
