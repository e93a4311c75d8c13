// Every change to a rule, a lease or a flow goes through here, and so is made under the lock, journalled and counted.

import type { Family } from "../cni/address.ts";
import { describeForward } from "../cni/ports.ts";
import { distinct, distinctBy } from "../host/collections.ts";
import { attemptAsync, failed, type Result, succeeded } from "../host/failure.ts";
import { abridge, shortId } from "../host/text.ts";
import type { Flow } from "../netfilter/conntrack.ts";
import type { IptablesMode } from "../netfilter/iptables/tools.ts";
import type { Reason } from "../verdict/reason.ts";
import { identityOfRemoval, type Removal, subjectOf } from "../verdict/removal.ts";
import type { Reorder } from "../verdict/reorder.ts";
import { describeMissing, type MissingRules } from "../verdict/repair.ts";
import { leaving } from "./budget.ts";
import type { Env } from "./env.ts";
import { finishFlushes, prepareFlush } from "./flows.ts";
import { type Outcome, removalsWith, type Trouble } from "./outcome.ts";
import { reorder, restoreOrder } from "./reorder.ts";
import { journalAndAttempt, journalAndWrite } from "./repeats.ts";
import { toStored } from "./stored.ts";

const LOCK_PATIENCE_MS = { plugin: 1000, command: 5000 };

/** No write throws. Each gives an `Result`, but for `remove`, which leaves a result for each removal in the outcome. */
export interface Writer {
  /** Why no further removal may begin. It never stops rules from being put back. */
  closedBy(): Trouble | undefined;
  /** With `isolate`, one that fails does not keep the others from going. */
  remove(removals: Removal[], batch: string, isolate: boolean): Promise<void>;
  putBack(removal: Removal, event: "put-back" | "undo", why: Reason<string>): Promise<Result<void>>;
  reorder(reorders: Reorder[]): Promise<Result<void>>;
  restoreOrder(reorder: Reorder): Promise<Result<void>>;
  /** Finishes the flushes that earlier runs left under these keys. */
  finishFlushes(keys: string[]): Promise<void>;
  /** Deletes these flows, so that their next packets meet the rules afresh. */
  deleteFlows(flows: Flow[]): Promise<Result<void>>;
  /** Writes the rules that a live pod lacks. */
  rewrite(missing: MissingRules, mode?: IptablesMode): Promise<Result<void>>;
  /** Has kube-proxy rewrite its own rules. */
  resyncProxy(mode: IptablesMode, family: Family): Promise<Result<void>>;
}

/** What is done through the writer is added to `outcome`. */
export function withWriter<Value>(
  env: Env,
  outcome: Outcome,
  action: (writer: Writer) => Promise<Value>,
): Promise<Value> {
  const { store, dataplane, programs, budget } = env;
  const patienceMs = Math.min(LOCK_PATIENCE_MS[env.caller], leaving(2 * budget.removalMs, programs.deadline)());
  return store.withLock(patienceMs, async (lock) => {
    if (lock.trouble) outcome.warnings.push({ code: "lock-not-held", reason: lock.trouble });
    const earlier = new Set(removalsWith(outcome, "removed"));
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
        restoreOrder: (made) => attemptAsync(() => restoreOrder(env, outcome, made)),
        finishFlushes: (keys) => finishFlushes(env, outcome, keys),
        deleteFlows(flows) {
          const described = abridge(distinct(flows.map(describeForward)), 8, ", ");
          const reason = `deleted the flows ${described}, since no rule leads there`;
          const entry = { event: "flush", code: "pinned-flow", reason } as const;
          return journalAndAttempt(env, [entry], () => dataplane.write.deleteFlows(flows));
        },
        rewrite(missing, mode) {
          const entry = { event: "repair", ...subjectOf(missing.record), reason: describeMissing(missing) } as const;
          return journalAndAttempt(env, [entry], async () =>
            (await import("./rewrite.ts")).rewriteRules(env, missing, mode),
          );
        },
        resyncProxy(mode, family) {
          const reason = `deleted kube-proxy's canary in ${mode} ${family}`;
          const entry = { event: "repair", code: "resync", reason } as const;
          return journalAndAttempt(env, [entry], () => dataplane.write.deleteCanary(mode, family));
        },
      });
    } finally {
      const rescues = removalsWith(outcome, "removed").filter(
        (removal) => !earlier.has(removal) && !removal.isRoutine && removal.cause !== "unused",
      );
      store.raiseTally("removed", distinctBy(rescues, (removal) => removal.id ?? removal).length);
    }
  });
}

async function remove(env: Env, outcome: Outcome, removals: Removal[], batch: string, isolate: boolean) {
  const flush = prepareFlush(
    env,
    outcome,
    "forwarded",
    removals.flatMap(({ forwards }) => forwards),
  );
  // A file that was written after it was judged stays, and must not be reported as gone.
  const gone = new Set<object>();
  const failures = await journalAndWrite(
    env,
    removals,
    { entryOf: (removal) => ({ event: "remove", batch, ...toStored(removal) }), identityOf: identityOfRemoval },
    () => takeAway(env, removals, isolate, gone),
  );
  for (const planned of removals) {
    const reason = failures.get(planned);
    const leases = planned.leases.filter((lease) => gone.has(lease));
    const files = planned.files?.filter((file) => gone.has(file));
    outcome.removals.set(
      planned,
      reason === undefined
        ? { status: "removed", removal: { ...planned, leases, files } }
        : { status: "failed", removal: planned, trouble: { code: "write-failed", reason } },
    );
  }
  await flush();
}

/** Returns why each removal failed that did. The leases and files that went are added to `gone`. */
async function takeAway({ dataplane: { write } }: Env, removals: Removal[], isolate: boolean, gone: Set<object>) {
  const failures = new Map<Removal, string>();
  const pending = () => removals.filter((removal) => !failures.has(removal));
  async function take<Item extends object>(
    itemsOf: (removal: Removal) => Item[],
    act: (items: Item[]) => Promise<Item[]>,
  ) {
    const some = pending().filter((removal) => itemsOf(removal).length > 0);
    const done = some.length > 0 ? await attemptAsync(() => act(some.flatMap(itemsOf))) : undefined;
    if (done?.ok) for (const item of done.value) gone.add(item);
    else if (done) for (const removal of some) failures.set(removal, done.error.message);
  }

  // Ahead of the rules, which their writer could else bring back from these files at once.
  await take(({ files = [] }) => files.filter(({ lock }) => lock), write.removeFiles);
  const taken = await attemptAsync(() =>
    write.removeRules(
      pending().flatMap(({ tables }) => tables),
      isolate,
    ),
  );
  for (const removal of pending()) {
    const why = taken.ok ? removal.tables.map((table) => taken.value.get(table)).find(Boolean) : taken.error.message;
    if (why) failures.set(removal, why);
  }
  // After the rules, so that an address is never handed out while a rule still leads to it.
  await take(({ leases }) => leases, write.releaseLeases);
  await take(({ files = [] }) => files.filter(({ lock }) => !lock), write.removeFiles);
  return failures;
}

async function putBack(
  env: Env,
  outcome: Outcome,
  removal: Removal,
  event: "put-back" | "undo",
  { code, reason }: Reason<string>,
): Promise<Result<void>> {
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
    const told = event === "undo" ? removal : { ...removal, code, reason };
    outcome.removals.set(removal, { status: "put-back", removal: told });
  }
  const failures = [rules, leases].flatMap((restored) => (restored.ok ? [] : restored.error.message));
  if (failures.length === 0) return succeeded(undefined);
  return failed(`cannot put back all of ${shortId(removal.id ?? "an unnamed owner")}: ${failures.join("; ")}`);
}
