import type { Owner, Testimony } from "../evidence.ts";
import type { Facts } from "../facts.ts";

export function askProcess(owner: Owner, facts: Facts): Testimony | undefined {
  const witness = "process";
  // Without a link, the inode of an attachment that had its DEL is too likely someone else's by now.
  const records = owner.records.filter((record) => record.link || !record.deleted);
  const [pid] = records.flatMap((record) => facts.namespaceOf(record)?.pids ?? []);
  if (pid) return { witness, says: "alive", reason: `process ${pid} runs in its namespace` };
  if (isBeingAdded(owner, facts)) return { witness, says: "alive", reason: "a plugin is running its ADD" };
  return owner.records.length > 0
    ? { witness, says: "unknown", reason: "no process is seen in its namespace" }
    : undefined;
}

/** Our own call's parents, such as Multus, do not count. */
export const isBeingAdded = (owner: Owner, facts: Facts): boolean =>
  owner.id !== facts.call?.id && facts.view.runningAdds.some(({ id }) => id === owner.id);
