import type { OwnDaemonSet } from "../../daemon/daemon-set.ts";
import { type Log, logExporter, logTo } from "../../daemon/exporters/log.ts";
import { startHeartbeat } from "../../daemon/heartbeat.ts";
import { leaveIfUnwanted } from "../../daemon/leave.ts";
import { type Watch, watchOnce, watchUntil } from "../../daemon/watch.ts";
import { Failure } from "../../host/failure.ts";
import { yieldWhenStarved } from "../../host/scheduling.ts";
import type { Api } from "../../kube/api.ts";
import { removeCondition, removeLeftCondition } from "../../kube/condition.ts";
import { nodeNameOf } from "../../kube/credentials.ts";
import { removeReport } from "../../kube/nodes.ts";
import { changesIn } from "../../sweep/results.ts";
import { requireApi } from "../cluster.ts";
import { type Command, EXIT, untilSignalled } from "../command.ts";
import { type Context, openContext } from "../context.ts";
import { keysOf } from "../flags.ts";

const DEFAULT_INTERVAL_MS = 30_000;
const LONGEST_ROUND_MS = 180_000;
const CLUSTER_FLAGS = ["events", "node-condition", "pod-condition", "daemon-set", "check-services"] as const;

interface WatchSetup extends Pick<Watch, "open"> {
  node: string;
  log: Log;
  api?: Api;
  daemonSet?: OwnDaemonSet;
}

export default {
  usage:
    "[--interval 30s | --once] [--listen HOST:PORT] [--repair] [--keep-installed | --sweep-only] [--mode MODE] [--all] [--events] [--check-services]",
  about: [
    "Sweeps at start, periodically, and when a link goes, a conflist or plugin changes, or the plugin removes rules.",
    "It obeys each network's own mode, and logs one JSON line for each decision, the plugin's too.",
    "It opens no port without --listen, and never uninstalls without --daemon-set.",
  ].join("\n"),
  // Each round opens its own context.
  needsStoreOnly: true,
  flags: [
    "interval",
    "once",
    "listen",
    "repair",
    "keep-installed",
    "sweep-only",
    "mode",
    "all",
    "no-all",
    "network",
    "drop-in",
    "events",
    "node-condition",
    "pod-condition",
    "node-report",
    "daemon-set",
    "check-services",
    "kubeconfig",
    "node-name",
  ],
  examples: ["ledger watch --once", "ledger watch --keep-installed --repair --listen 127.0.0.1:9659"],
  async run(context) {
    const { once, interval, listen, network, "keep-installed": keepInstalled } = context.flags;
    if (once && (interval || listen)) throw new Failure("usage", "--once goes with neither --interval nor --listen");
    if ((network || context.flags["drop-in"]) && !keepInstalled)
      throw new Failure("usage", "--network and --drop-in say where --keep-installed puts the entry, and need it");
    if (keepInstalled && context.flags["sweep-only"])
      throw new Failure("usage", "--sweep-only does not go with --keep-installed");

    if (context.flags["node-report"] && !context.flags["daemon-set"])
      throw new Failure("usage", "--node-report needs --daemon-set");

    const clusterFlag = CLUSTER_FLAGS.find((flag) => context.flags[flag]);
    if (once && clusterFlag) throw new Failure("usage", `--once does not go with --${clusterFlag}`);
    if (context.flags.kubeconfig && !clusterFlag)
      throw new Failure("usage", `--kubeconfig is for ${CLUSTER_FLAGS.map((flag) => `--${flag}`).join(" or ")}`);

    const api = clusterFlag && (await requireApi(context.flags, `--${clusterFlag}`));
    yieldWhenStarved();
    const { flags, stdio } = context;
    const node = nodeNameOf(flags["node-name"]);
    const log = logTo(stdio, node);
    const open = () => openContext("watch", flags, stdio);
    const daemonSet =
      api && flags["daemon-set"] && !flags["dry-run"]
        ? (await import("../../daemon/daemon-set.ts")).followDaemonSet(api, flags["daemon-set"], node)
        : undefined;
    const status = await untilSignalled((stopped) => runWatch(context, stopped, { node, log, open, api, daemonSet }));
    if (api && daemonSet) {
      const cluster = {
        removeCondition: () => (flags["node-condition"] ? removeCondition : removeLeftCondition)(api, node),
        removeReport: async () => flags["node-report"] && removeReport(api, node),
      };
      await leaveIfUnwanted(daemonSet, { open, log, cluster }, network);
    }
    return status;
  },
} satisfies Command;

async function runWatch({ flags, store }: Context, stopped: AbortSignal, setup: WatchSetup): Promise<number> {
  const { node, log, open, api, daemonSet } = setup;
  const { interval = DEFAULT_INTERVAL_MS, listen, network, "drop-in": dropIn, "dry-run": dryRun = false } = flags;
  const { events, "node-condition": nodeCondition, "pod-condition": podCondition, "node-report": pod } = flags;
  const patienceMs = 2 * interval + LONGEST_ROUND_MS;
  const report = pod ? { pod, sweptWithinSeconds: Math.ceil(patienceMs / 1000) } : undefined;
  const wanted = { events, nodeCondition, podCondition, report, ownNode: daemonSet?.node };
  const kubernetes =
    api &&
    !dryRun &&
    (await import("../../daemon/exporters/kubernetes.ts")).kubernetesExporter(stopped, api, node, wanted);
  const services =
    api && flags["check-services"]
      ? (await import("../../services/watch.ts")).watchServices(api, node, interval)
      : undefined;
  const heartbeat = daemonSet && (await startHeartbeat(stopped, { daemonSet, log, store, mode: flags.mode }));
  const inCluster = [kubernetes, heartbeat].flatMap((exporter) => exporter || []);
  const prometheus = listen && (await import("../../daemon/exporters/prometheus.ts"));
  const server = listen && (await prometheus?.metricsServer(listen, store, patienceMs, inCluster));
  const watch: Watch = {
    store,
    services,
    open,
    exporters: [logExporter(log), ...(server ? [server] : []), ...inCluster],
    repairs: flags.repair ?? false,
    modeInputs() {
      const { entry: mode, watched } = heartbeat?.modes() ?? {};
      return { keys: { ...keysOf(flags), ...(mode && { mode }) }, watched };
    },
    install: flags["keep-installed"] ? { network, dropIn } : undefined,
    sweepsOnly: flags["sweep-only"],
    byDaemonSet: daemonSet !== undefined,
    isInPod: process.env.LEDGER_POD_ROOT !== undefined,
  };

  if (flags.once) {
    const { results, problems, status } = await watchOnce(watch);
    const errors = problems.length;
    log.write({
      event: "sweep",
      owners: status?.verdicts.length,
      removed: changesIn(results, "remove", "done").length,
      errors,
    });
    return errors > 0 ? EXIT.trouble : EXIT.ok;
  }
  log.write({ event: "start", intervalSeconds: interval / 1000, listening: server?.listening });
  await watchUntil(stopped, interval, watch);
  log.write({ event: "stop" });
  return EXIT.ok;
}
