import { describePorts } from "../../cni/ports.ts";
import { distinct, distinctBy } from "../../host/collections.ts";
import { Failure } from "../../host/failure.ts";
import { idStartsWith, shortId } from "../../host/text.ts";
import { changesSinceAdd, undo, undoKeyOf } from "../../sweep/overrides.ts";
import { changesIn, failuresIn } from "../../sweep/results.ts";
import { storedReorder, toPublic } from "../../sweep/stored.ts";
import type { Reason } from "../../verdict/reason.ts";
import type { Command } from "../command.ts";
import { indent } from "../render/layout.ts";
import { removalLines } from "../render/owners.ts";
import { report } from "../render/text.ts";
import { resolveId } from "../select.ts";

export default {
  usage: "ID [--force]",
  about: [
    "Puts back what was removed for a container since its last ADD, or puts its rules ahead again where a live pod's have",
    "passed them. Sweeps then leave it alone until its next ADD or DEL, or `ledger gc --id ID --force`. Where a live",
    "pod has the port, removed rules go behind that pod's, and those that would lead to another pod's address are",
    "refused. With --force, every rule goes back to its old place.",
  ].join(" "),
  flags: ["force"],
  argument: "REMOVED",
  examples: ["ledger undo e96c642e169a --dry-run", "ledger undo e96c642e169a"],
  async run(context, prefix) {
    const { "dry-run": dryRun = false, force } = context.flags;
    const isChange = ({ event }: { event: string }) => event === "remove" || event === "reorder";
    const entries = [
      ...context.store.readJournal({ where: (gist) => isChange(gist) || idStartsWith(gist.id, prefix) }),
    ];
    const changes = entries.filter(isChange);
    const key = resolveId(prefix, changes.map(undoKeyOf));
    if (!key)
      throw new Error(`the journal has no removal or reorder for an ID that starts with ${prefix}; see: ledger log`);
    const { removals, reorders } = changesSinceAdd(entries, key);
    if (removals.length + reorders.length === 0)
      throw new Error(`${shortId(key)} was added again after its last change, so there is nothing to undo`);

    const { restorations, results } = await undo(context, { removals, reorders }, force);
    const undone = changesIn(results, "undo", "done", "withheld").map(({ of }) => of);
    const restored = undone.filter((change) => change.kind === "remove");
    const reversed = undone.filter((change) => change.kind === "reorder");
    const withoutRepeats = (reasons: Reason[]) => distinctBy(reasons, ({ reason }) => reason);
    const refusals = withoutRepeats(restorations.flatMap(({ refusal }) => refusal ?? []));
    const notices = withoutRepeats(restorations.flatMap((each) => (each.refusal ? [] : (each.notice ?? []))));
    const handle = [...removals, ...reorders][0]?.id ? shortId(key) : key;
    return report(context, {
      json: {
        dryRun,
        putBack: dryRun ? [] : restored.map(toPublic),
        planned: dryRun ? restored.map(toPublic) : [],
        reversed: reversed.map(storedReorder),
        refusals,
        notices,
      },
      lines: () => [
        restored.length + reversed.length > 0
          ? `${dryRun ? "Would put" : "Put"} back for ${handle}:`
          : "Nothing was put back.",
        ...indent(distinct(restored.flatMap(removalLines))),
        ...indent(
          reversed.map(
            ({ forwards }) => `its place ahead on ${describePorts(forwards)}, so it gets that traffic again`,
          ),
        ),
        ...notices.map(({ reason }) => `It does not get every port: ${reason}.`),
        ...(dryRun || results.length === 0
          ? []
          : [`Sweeps leave it alone until its next ADD or DEL, or: ledger gc --id ${handle} --force`]),
      ],
      problems: [
        ...refusals.map(
          ({ reason }) => new Failure("other", `refused, since ${reason}; to overrule: ledger undo ${handle} --force`),
        ),
        ...failuresIn(results),
      ],
    });
  },
} satisfies Command;
