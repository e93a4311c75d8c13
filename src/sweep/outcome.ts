import { distinct, shortId } from "../host/text.ts";
import type { Removal } from "../store/formats.ts";
import { raiseTally } from "../store/tally.ts";
import type { Surroundings } from "./real-node.ts";

/** What a run did to the node, filled in as it goes. */
export interface Outcome {
  removed: Removal[];
  /** Planned, but left in place by `--dry-run` or by a network's report mode. */
  withheld: Removal[];
  failed: { removal: Removal; why: string }[];
  putBack: Removal[];
  /** Something could not be read or changed. */
  problems: string[];
  warnings: string[];
}

export const emptyOutcome = (): Outcome => ({
  removed: [],
  withheld: [],
  failed: [],
  putBack: [],
  problems: [],
  warnings: [],
});

export const subjectOf = ({ id, network, pod }: Pick<Removal, "id" | "network" | "pod">) => ({ id, network, pod });

/** All that went wrong, in sentences. */
export function problemsOf({ problems, failed }: Outcome): string[] {
  const failures = [...Map.groupBy(failed, ({ why }) => why)].map(([why, [first, ...more]]) => {
    const others = more.length > 0 ? ` and ${more.length} more` : "";
    return `cannot remove the rules of ${shortId(first?.removal.id ?? "an unknown owner")}${others}: ${why}`;
  });
  return distinct([...problems, ...failures]);
}

/** Puts trouble where operators look for it: runtimes discard the stderr of a plugin that succeeds. */
export function recordTrouble({ settings, journal }: Surroundings, outcome: Outcome): string[] {
  const problems = problemsOf(outcome);
  const trouble = [...problems, ...distinct(outcome.warnings)];
  journal(trouble.map((reason) => ({ event: "warning", reason })));
  raiseTally(settings.dataDir, "errors", problems.length);
  return trouble;
}
