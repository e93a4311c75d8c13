// Opens what a read-only command looks at: the live node, a snapshot file, or a file of rules.

import { once } from "../host/collections.ts";
import { attemptAsync, Failure, succeeded } from "../host/failure.ts";
import type { Stdio } from "../host/stdio.ts";
import { nodeNameOf } from "../kube/credentials.ts";
import { countFlows } from "../netfilter/conntrack.ts";
import { readProxyRules } from "../services/read-rules.ts";
import { openNetfilter } from "../snapshot/netfilter.ts";
import type { NodeReader } from "../snapshot/node.ts";
import { readSources, takeSnapshot } from "../snapshot/sources.ts";
import { findTakenEgress, followAll } from "../snapshot/traces.ts";
import { surveyNode } from "../sweep/survey.ts";
import { readServices } from "./cluster.ts";
import { type Context, openContext } from "./context.ts";
import type { Flags } from "./flags.ts";
import { printError } from "./render/text.ts";

/** The flags that go with `--snapshot` or `--rules`. All other flags need a live node. */
const FLAGS_WITH_A_FILE = ["json", "verbose", "dry-run", "network", "from", "since", "id", "pod", "event"];

export async function openNode(command: string, flags: Flags, stdio: Stdio): Promise<NodeReader> {
  const flag = flags.snapshot ? "snapshot" : "rules";
  const path = flags[flag];
  if (!path) return liveNode(await openContext(command, flags, stdio));
  const misplaced = Object.keys(flags).find((key) => key !== flag && !FLAGS_WITH_A_FILE.includes(key));
  if (misplaced) throw new Failure("usage", `--${misplaced} does not go with --${flag}`);
  const { openRulesFile, openSnapshotFile } = await import("../snapshot/files.ts");
  const { node, origin } = await (flags.snapshot ? openSnapshotFile : openRulesFile)(path);
  printError(stdio, [`ledger: ${origin}`]);
  return node;
}

export function liveNode(context: Context, netfilter = once(() => openNetfilter(context.programs))): NodeReader {
  const { programs, store } = context;
  const proxyRules = once(() => readProxyRules(programs));
  return {
    name: nodeNameOf(context.flags["node-name"]),
    survey: () => surveyNode(context, "table"),
    snapshot: (survey) => takeSnapshot({ env: context, survey, netfilter, withNotes: true }, proxyRules),
    partialSnapshot: async (survey, paths, only) => ({
      survey,
      paths: succeeded(paths),
      takenEgress: await attemptAsync(() => findTakenEgress(survey, netfilter)),
      ...(await readSources({ env: context, survey, paths, netfilter, withNotes: true }, only)),
    }),
    follow: (survey, requests, from) => followAll(survey, netfilter, requests, from),
    services: (only) => readServices(context, only),
    proxyRules,
    flows: (destinations) => countFlows(destinations, programs.deadline),
    journal: store.readJournal,
  };
}
