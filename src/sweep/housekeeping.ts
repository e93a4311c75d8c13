// Keeps the data directory true and bounded. Nothing here touches a rule.

import { secondsSince } from "../host/boot-stamp.ts";
import type { AttachmentRecord } from "../store/record.ts";
import type { Store } from "../store/store.ts";
import { adoptions } from "../verdict/adoption.ts";
import { readFailures, type Survey } from "../verdict/inquiry.ts";
import type { Removal } from "../verdict/plan.ts";
import { expiredRecords, isWordSpent, newSightings } from "../verdict/retention.ts";
import type { Env } from "./env.ts";
import { attachmentEvent } from "./events.ts";
import type { Outcome } from "./outcome.ts";
import { toStored } from "./stored.ts";
import type { SweepOptions } from "./sweep.ts";

/** Long enough for a child of a killed sweep to have finished its write. */
const PENDING_SECONDS = 120;

export function keepBooks(env: Env, found: Survey, outcome: Outcome, run: SweepOptions & { seconds: number }): void {
  const { store, caller } = env;
  const isComplete = !run.only && readFailures(found).length === 0;
  journalWithheld(env, outcome.withheld, isComplete);
  for (const file of found.facts.files) {
    if (file.state === "corrupt") outcome.warnings.push({ code: "corrupt-record", reason: store.setAside(file) });
  }
  const adopted = storeAdoptions(store, found);
  const sightings = newSightings(found.facts, [...found.facts.records, ...adopted], env.dataplane.now().uptime);
  if (sightings) store.listed.write("current", { ...found.facts.now, sightings });
  if (!isComplete) return;

  prune(store, found, outcome);
  if (outcome.failed.length + outcome.problems.length > 0) return;
  const kinds = ["any", ...(caller === "command" ? ["node"] : []), ...(run.scope.depth === "table" ? ["whole"] : [])];
  for (const kind of kinds) store.sweeps.write(kind, { ...env.dataplane.now(), seconds: run.seconds });
}

export function storeAdoptions(store: Store, found: Survey): AttachmentRecord[] {
  const stored = adoptions(found).filter(store.createRecord);
  store.journal(stored.map((record) => attachmentEvent("adopt", record)));
  return stored;
}

/** Each once, and not again at every sweep while it lasts. */
function journalWithheld({ store, caller }: Env, removals: Removal[], isComplete: boolean): void {
  const keyOf = ({ network, id, addresses }: Removal) => `${network} ${id} ${addresses.join()}`;
  const known = new Set(store.reported.read(caller)?.removals);
  const withheld = removals.filter(({ isRoutine }) => !isRoutine);
  const news = withheld.filter((removal) => !known.has(keyOf(removal)));
  store.journal(news.map((removal) => ({ event: "would-remove", ...toStored(removal) })));
  if (news.length > 0 || (isComplete && known.size > withheld.length)) {
    store.reported.write(caller, { removals: [...(isComplete ? [] : known), ...withheld.map(keyOf)] });
  }
}

function prune(store: Store, found: Survey, { removed, putBack, failed }: Outcome): void {
  const cleared = new Set(removed.flatMap(({ id, cause }) => (cause === "replaced" ? [] : id)));
  for (const { id } of [...putBack, ...failed.map(({ removal }) => removal)]) cleared.delete(id);
  const expired = new Set(expiredRecords(found, cleared));
  for (const file of found.facts.files) if (file.state === "good" && expired.has(file.record)) store.dropRecord(file);

  for (const words of [store.holds, store.forced]) {
    for (const key of words.keys()) {
      const word = words.read(key);
      if (word && isWordSpent(word, found)) words.remove(key);
    }
  }
  for (const batch of store.pending.keys()) {
    const pending = store.pending.read(batch);
    if (!pending || secondsSince(pending, found.facts.now) > PENDING_SECONDS) store.pending.remove(batch);
  }
  store.removeLitter();
}
