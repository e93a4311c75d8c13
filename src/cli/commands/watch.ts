import { logExporter, logTo } from "../../daemon/exporters/log.ts";
import { type Watch, watchOnce, watchUntil } from "../../daemon/watch.ts";
import { problemsOf } from "../../sweep/outcome.ts";
import { type Command, EXIT, UsageError } from "../command.ts";
import { type Context, openContext } from "../context.ts";
import { keysOf } from "../flags.ts";

const DEFAULT_INTERVAL_MS = 30_000;
/** A round that is cut off after this leaves its pending removals to the next sweep. */
const SHUTDOWN_MS = 3000;
const LONGEST_ROUND_MS = 180_000;

export default {
  usage: "[--interval 30s | --once] [--listen HOST:PORT] [--repair] [--keep-installed [--mode MODE]]",
  about: [
    "Sweeps at start, periodically, and when a link goes, a conflist or plugin changes, or the plugin removes rules.",
    "It obeys each network's own mode, and logs one JSON line for each decision.",
    "It opens no port without --listen, and never uninstalls.",
  ].join("\n"),
  // Each round opens its own view of the node.
  needsStoreOnly: true,
  flags: ["interval", "once", "listen", "repair", "keep-installed", "mode", "network", "drop-in"],
  examples: ["ledger watch --once", "ledger watch --keep-installed --repair --listen 127.0.0.1:9659"],
  async run(context) {
    const { once, interval, listen, network, "keep-installed": keepInstalled } = context.flags;
    if (once && (interval || listen)) throw new UsageError("--once goes with neither --interval nor --listen");
    if ((network || context.flags["drop-in"]) && !keepInstalled)
      throw new UsageError("--network and --drop-in say where --keep-installed puts the entry, and need it");

    const stop = new AbortController();
    const cutOff = new Promise<number>((resolve) => {
      for (const signal of ["SIGTERM", "SIGINT"]) {
        process.on(signal, () => {
          stop.abort();
          setTimeout(() => resolve(EXIT.ok), SHUTDOWN_MS);
        });
      }
    });
    return Promise.race([runWatch(context, stop.signal), cutOff]);
  },
} satisfies Command;

async function runWatch({ flags, stdio, store }: Context, stopped: AbortSignal): Promise<number> {
  const { interval = DEFAULT_INTERVAL_MS, listen, network, "drop-in": dropIn } = flags;
  const log = logTo(stdio);
  const server =
    listen &&
    (await (
      await import("../../daemon/exporters/server.ts")
    ).metricsServer(listen, store, 2 * interval + LONGEST_ROUND_MS));
  const watch: Watch = {
    store,
    open: () => openContext("watch", flags, stdio),
    exporters: [logExporter(log), ...(server ? [server] : [])],
    dryRun: flags["dry-run"] ?? false,
    repairs: flags.repair ?? false,
    reportsOnly: flags.mode === "report",
    install: flags["keep-installed"] ? { network, dropIn, keys: keysOf(flags) } : undefined,
  };

  if (flags.once) {
    const { outcome, snapshot } = await watchOnce(watch);
    const errors = problemsOf(outcome).length;
    log({ event: "sweep", owners: snapshot?.verdicts.length, removed: outcome.removed.length, errors });
    return errors > 0 ? EXIT.trouble : EXIT.ok;
  }
  log({ event: "start", intervalSeconds: interval / 1000, listening: server?.listening });
  await watchUntil(stopped, interval, watch);
  log({ event: "stop" });
  return EXIT.ok;
}
