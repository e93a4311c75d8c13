// netavark writes a jump for each container into the chain that its network shares. It deletes that chain with the network's
// last container, and fails that one's stop or restart if a dead container's jump still leads there.

import { indexBy } from "../host/collections.ts";
import { type NetworkJump, type Table, tableRefOf } from "../writers/rules.ts";
import { unread } from "./evidence.ts";
import type { Facts } from "./facts.ts";
import { because } from "./reason.ts";
import { NOTHING_USED, type Removal, textsIn } from "./removal.ts";
import { sharedRuleOf, usersOf } from "./targets.ts";

/** Adds each jump that nothing needs to the removal of a DNAT rule behind it. Any other that names its container goes by itself. */
export function withDeadJumps(removals: Removal[], facts: Facts): { removals: Removal[]; orphans: Removal[] } {
  const extended = removals.map((removal) => ({ ...removal, tables: [...removal.tables] }));
  const removalsOf = indexBy(extended, (removal) => [...textsIn([removal])]);
  const orphans: Removal[] = [];
  for (const table of facts.evidence.rules.tables) {
    const removalOfGroup = (index: number) => removalsOf(table.groups[index]?.rules[0]?.text)[0];
    for (const jump of deadJumpsIn(table, facts, (index) => removalOfGroup(index) !== undefined)) {
      const { id, network, leadsTo, ...rule } = jump;
      const taken = { ...tableRefOf(table), rules: [rule] };
      const candidates = leadsTo.flatMap((index) => removalOfGroup(index) ?? []);
      const removal = candidates.find((each) => each.id === id) ?? candidates[0];
      if (removal) removal.tables.push(taken);
      else if (id) orphans.push({ ...NOTHING_USED, id, network, ...UNUSED_JUMP, tables: [taken] });
    }
  }
  return { removals: extended, orphans };
}

const UNUSED_JUMP = because("jump-unused", "no container needs its jump");

/** A jump is dead if its container is in no namespace, and whoever uses a DNAT rule behind it has a jump of their own. */
function deadJumpsIn(
  { groups, networkJumps = [] }: Table,
  facts: Facts,
  isGoing: (group: number) => boolean,
): NetworkJump[] {
  if (networkJumps.length === 0 || unread(facts.evidence, "ledger", "namespaces")) return [];
  const jumpsTo = indexBy(networkJumps, ({ leadsTo }) => leadsTo);
  function canDoWithout({ id }: NetworkJump, index: number): boolean {
    const rule = groups[index] && sharedRuleOf(groups[index]);
    const users = rule ? usersOf(rule, facts) : [];
    return users.length > 0 && users.every((user) => user !== id && jumpsTo(index).some((own) => own.id === user));
  }
  return networkJumps
    .filter(({ id }) => facts.claimsBy(id).length === 0 && !facts.isHeld(id))
    .filter((jump) => jump.leadsTo.every((index) => isGoing(index) || canDoWithout(jump, index)));
}
