// Most rounds would find what the last one found. So `watch` first reads a change token of each source, and repeats the
// last round's questions to the kernel. If nothing differs, it reports the last round again.

import { isDeepStrictEqual } from "node:util";
import { identityOf } from "../doctor/findings.ts";
import { type Deadline, deadlineIn } from "../host/clock.ts";
import { attempt, attemptAsync, type Failure, messageOf, okValue } from "../host/failure.ts";
import { openNetfilter } from "../snapshot/netfilter.ts";
import { sourceTokens } from "../snapshot/sources.ts";
import type { CommandEnv } from "../sweep/env.ts";
import { noteGoodSweep } from "../sweep/housekeeping.ts";
import { evidenceTokens } from "../sweep/survey.ts";
import { isLeftToPortmap } from "../verdict/calls.ts";
import { type Round, type RoundOptions, runRound } from "./round.ts";

/** A full round runs this often in any case. It also scans the flows and prunes the data directory. */
const LONGEST_CACHE_MS = 600_000;

/** Some checks ignore a file that is younger than this, because it may still be being written. */
const SETTLING_MS = 10_000;

interface CachedRound {
  round: Round;
  warnings: Failure[];
  /** Read just before the round, so that a change during the round shows in the next tokens. */
  tokens?: ChangeTokens;
  /** Zero unless the round before it said the same. Otherwise it may have seen a fault that came and went. */
  timeLeft: Deadline;
}

type ChangeTokens = Awaited<ReturnType<typeof readChangeTokens>>;

/** Returns the function that runs a round or repeats the cached one. After a trigger it always runs a full round. */
export function cachingRounds(): (env: CommandEnv, options: RoundOptions, wasTriggered: boolean) => Promise<Round> {
  let cached: CachedRound | undefined;
  /**
   * Checks ignore what is new, so a finding can appear some time after a change. A full round runs as each of these
   * ends.
   */
  let gracePeriods: Deadline[] = [];

  return async (env, options, wasTriggered) => {
    const started = performance.now();
    const last = cached;
    const tokens =
      last && !wasTriggered ? okValue(await attemptAsync(() => readChangeTokens(env, options, last.round))) : undefined;
    const isUnchanged = last && tokens && isDeepStrictEqual(tokens, last.tokens);
    const isFresh = options.depth !== "table" && [last?.timeLeft, ...gracePeriods].every((timeLeft) => timeLeft?.());
    if (isUnchanged && isFresh && okValue(attempt(last.round.kernel.answersUnchanged))) {
      env.failures.warnings.push(...last.warnings);
      noteGoodSweep(env, { scope: { depth: options.depth }, seconds: (performance.now() - started) / 1000 });
      return last.round;
    }

    cached = undefined;
    gracePeriods = gracePeriods.filter((timeLeft) => timeLeft() > 0);
    if (!isUnchanged) gracePeriods.push(deadlineIn(SETTLING_MS), deadlineIn(1000 * env.settings.graceSeconds));
    const round = await runRound(env, options);
    if (env.failures.problems.length > 0 || !isAtRest(round)) return round;
    const warnings = [...env.failures.warnings];
    const isConfirmed = last && isDeepStrictEqual(gistOf(round, warnings), gistOf(last.round, last.warnings));
    cached = { round, tokens, warnings, timeLeft: deadlineIn(isConfirmed ? LONGEST_CACHE_MS : 0) };
    return round;
  };
}

/**
 * The tokens cover what the `last` round read. If the next round reads something else, the tokens after it differ, and
 * one more full round runs.
 */
async function readChangeTokens(env: CommandEnv, { keys, watched }: RoundOptions, last: Round) {
  const { store, programs } = env;
  const { survey } = last;
  return {
    keys,
    watched,
    notes: [store.pending.keys(), store.installation.read("current"), store.rollback.read("current")],
    rules: await last.digestRules(programs.deadline),
    evidence: await evidenceTokens(env, survey.facts),
    sources: await sourceTokens({ env, survey, paths: [], netfilter: () => openNetfilter(programs) }),
  };
}

/** Whether the next round would do and find the same, as long as no source changes. */
function isAtRest({ status, results, survey: { facts, judgements } }: Round): boolean {
  return (
    results.every((result) => result.status === "withheld") &&
    status.unchecked.length === 0 &&
    status.protection.state !== "unprotected" &&
    status.protection.state !== "impossible" &&
    !status.findings.some(({ code }) => code === "pinned-flow") &&
    !judgements.some((each) => each.verdict === "unsure" || isLeftToPortmap(each, facts.links, facts.now))
  );
}

const gistOf = ({ status }: Round, warnings: Failure[]) => [status.findings.map(identityOf), warnings.map(messageOf)];
