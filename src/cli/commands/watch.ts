import type { Status } from "../../daemon/exporters/server.ts";
import { patrol } from "../../daemon/round.ts";
import { attemptAsync } from "../../host/attempt.ts";
import { sleep } from "../../host/clock.ts";
import { jsonLine } from "../../host/text.ts";
import { secondsSinceSweep } from "../../store/notes.ts";
import { raiseTally } from "../../store/tally.ts";
import { problemsOf } from "../../sweep/outcome.ts";
import { type Command, EXIT, UsageError } from "../command.ts";
import { type Context, openContext } from "../context.ts";

const DEFAULT_INTERVAL_MS = 30_000;
const JITTER = 0.1;
const WHOLE_TABLE_SECONDS = 3600;
/** A round that is cut off after this leaves its pending removals to the next sweep. */
const SHUTDOWN_MS = 3000;
const LONGEST_ROUND_MS = 180_000;

export default {
  usage: "[--interval 30s | --once] [--listen HOST:PORT] [--repair] [--keep-installed [--mode MODE]]",
  about: [
    "Sweeps at start and then periodically, in each network's own mode, and logs one JSON line for each decision.",
    "It opens no port without --listen, and never uninstalls.",
  ].join("\n"),
  flags: ["interval", "once", "listen", "repair", "keep-installed", "mode", "network"],
  examples: ["ledger watch --once", "ledger watch --keep-installed --repair --listen 127.0.0.1:9659"],
  async run(context) {
    const { once, interval, listen, network, "keep-installed": keepInstalled } = context.flags;
    if (once && (interval || listen)) throw new UsageError("--once goes with neither --interval nor --listen");
    if (network && !keepInstalled)
      throw new UsageError("--network chooses the conflist for --keep-installed, and needs it");

    const stop = new AbortController();
    const cutOff = new Promise<number>((resolve) => {
      for (const signal of ["SIGTERM", "SIGINT"]) {
        process.on(signal, () => {
          stop.abort();
          setTimeout(() => resolve(EXIT.ok), SHUTDOWN_MS);
        });
      }
    });
    return Promise.race([watch(context, stop.signal), cutOff]);
  },
} satisfies Command;

async function watch({ flags, stdio, settings }: Context, stopped: AbortSignal): Promise<number> {
  const { interval = DEFAULT_INTERVAL_MS, once = false } = flags;
  const log = (line: object) => stdio.out(jsonLine({ time: new Date().toISOString(), ...line }));
  const logNews = newsLogger(log);
  let lastRound = performance.now();
  const status: Status = {
    dataDir: settings.dataDir,
    isHealthy: () => performance.now() - lastRound < 2 * interval + LONGEST_ROUND_MS,
  };
  const listening =
    flags.listen && (await (await import("../../daemon/exporters/server.ts")).serve(flags.listen, status));
  if (!once) log({ event: "start", intervalSeconds: interval / 1000, listening });

  let lastWholeTable = Number.NEGATIVE_INFINITY;
  for (let isFirst = true; !stopped.aborted; isFirst = false) {
    // A timer starts a new process each time, so there the data directory remembers.
    const age = once ? secondsSinceSweep(status.dataDir, "whole") : (performance.now() - lastWholeTable) / 1000;
    const listsWholeTable = age > WHOLE_TABLE_SECONDS;
    if (listsWholeTable) lastWholeTable = performance.now();

    // Afresh each round, because the conflist and its settings change under us.
    const round = await attemptAsync(() => {
      const context = openContext("watch", flags, stdio);
      status.dataDir = context.settings.dataDir;
      const journal: Context["journal"] = (events) => {
        context.journal(events);
        for (const event of events) if (event.event !== "would-remove") log(event);
      };
      return patrol({ ...context, journal }, { isFirst, listsWholeTable });
    });
    const { outcome, snapshot } = round.ok ? round.value : {};
    const problems = round.ok ? problemsOf(round.value.outcome) : [round.why];
    if (!flags["dry-run"]) raiseTally(status.dataDir, "errors", problems.length);
    logNews([
      ...problems.map((reason) => ({ event: "error", reason })),
      ...(outcome?.warnings.map((reason) => ({ event: "warning", reason })) ?? []),
      ...(outcome?.withheld.map((removal) => ({ event: "would-remove", ...removal })) ?? []),
      ...(snapshot?.findings.map(({ message, ...finding }) => ({ event: "finding", reason: message, ...finding })) ??
        []),
      ...(snapshot?.unchecked.map((reason) => ({ event: "unchecked", reason })) ?? []),
    ]);
    status.snapshot = snapshot;
    lastRound = performance.now();

    if (once) {
      log({
        event: "sweep",
        owners: snapshot?.verdicts.length,
        removed: outcome?.removed.length,
        errors: problems.length,
      });
      return problems.length > 0 ? EXIT.trouble : EXIT.ok;
    }
    await sleep(interval * (1 + JITTER * (2 * Math.random() - 1)), stopped);
  }
  log({ event: "stop" });
  return EXIT.ok;
}

/** Logs a state of affairs when it begins, and not again each round that it lasts. */
function newsLogger(log: (line: object) => void) {
  let known = new Set<string>();
  return (lines: { event: string; reason: string; id?: string }[]) => {
    const current = new Map(
      lines.map((line) => [`${line.event} ${line.id} ${line.reason.replace(/\d+ m?s\b/g, "")}`, line]),
    );
    for (const [key, line] of current) if (!known.has(key)) log(line);
    known = new Set(current.keys());
  };
}
