import { Counter, Gauge, Registry } from "@prometheus-io/client";
import manifest from "../../../package.json" with { type: "json" };
import { FINDINGS } from "../../doctor/findings.ts";
import { deadlineIn } from "../../host/clock.ts";
import type { Store } from "../../store/store.ts";
import { VERDICTS } from "../../verdict/judge.ts";
import { type Address, type Page, probePage, servePages } from "../http.ts";
import type { NodeStatus } from "../round.ts";
import type { Exporter, RoundReport } from "./exporter.ts";

const CONTENT_TYPE = Registry.PROMETHEUS_CONTENT_TYPE;
/** A pod that was ready stays so for this long without the API server, or its restart would make every pod unready. */
const API_GRACE_MS = 60_000;

/** Counters and times come from the data directory, so they include plugin calls and survive a restart. */
export function collectMetrics(store: Store, status?: NodeStatus): Registry {
  const registry = new Registry();
  const about = (name: string, help: string, ...labelNames: string[]) => ({
    name,
    help,
    labelNames,
    registers: [registry],
  });

  new Counter(
    about("ledger_removed_total", "Owners whose rules were removed, but for DELs that portmap would have served."),
  ).inc(store.readTally("removed"));
  new Counter(about("ledger_reordered_total", "Owners whose rules were put behind a live pod's.")).inc(
    store.readTally("reordered"),
  );
  new Counter(about("ledger_repaired_total", "Live pods whose missing rules were brought back.")).inc(
    store.readTally("repaired"),
  );
  new Counter(about("ledger_errors_total", "Things that could not be read or changed.")).inc(store.readTally("errors"));

  const stamp = store.last.read("node");
  new Gauge(
    about("ledger_last_good_sweep_timestamp_seconds", "When gc or watch last swept without an error; 0 if never."),
  ).set(stamp?.time ? Date.parse(stamp.time) / 1000 : 0);
  new Gauge(about("ledger_sweep_duration_seconds", "How long that sweep took.")).set(stamp?.seconds ?? 0);
  new Gauge(about("ledger_info", "The version, and the mode of the main network.", "version", "mode")).set(
    { version: manifest.version, mode: status?.mode ?? "unknown" },
    1,
  );
  const state = status?.protection.state;
  // Where no entry is expected, a zero would be a false alarm.
  if (state !== "needless" && state !== "declined")
    new Gauge(about("ledger_in_chain", "1 if the entry is known to be in the chain, and the plugin to run.")).set(
      Number(state === "protected"),
    );
  if (!status) return registry;

  const owners = new Gauge(
    about("ledger_owners", "Containers with rules, a record or a lease, by verdict.", "verdict"),
  );
  for (const verdict of VERDICTS) owners.set({ verdict }, status.verdicts.filter((each) => each === verdict).length);
  const findings = new Gauge(about("ledger_findings", "What ledger doctor would report, by code.", "code"));
  const { servicesChecked } = status;
  if (servicesChecked !== undefined)
    new Gauge(about("ledger_services_checked", "Services that were compared with kube-proxy's rules.")).set(
      servicesChecked,
    );
  // Findings about Services are left out unless some were checked, because a zero would be a false all-clear.
  for (const [code, { needsServiceCheck }] of Object.entries(FINDINGS))
    if (servicesChecked || !needsServiceCheck)
      findings.set({ code }, status.findings.filter((finding) => finding.code === code).length);
  new Gauge(about("ledger_unchecked", "Checks that could not run.")).set(status.unchecked.length);
  return registry;
}

/**
 * Serves /metrics and the two probes, which fail if no round has ended for `patienceMs`. Resolves once it listens.
 */
export async function metricsServer(address: Address, store: Store, patienceMs: number, others: Exporter[]) {
  let latest: RoundReport | undefined;
  let patience = deadlineIn(patienceMs);
  let tolerance = deadlineIn(0);
  const whyStuck = () => (patience() > 0 ? undefined : "no round has ended lately");

  function whyOutOfTouch(): string | undefined {
    const [why] = others.flatMap((exporter) => exporter.whyOutOfTouch?.() ?? []);
    if (!why) tolerance = deadlineIn(API_GRACE_MS);
    return tolerance() > 0 ? undefined : why;
  }

  function readyPage(): Page {
    const page = latest ? readiness(latest) : probePage("no round has ended yet");
    const fault = whyStuck() ?? whyOutOfTouch();
    return page.status === 200 && fault ? probePage(fault) : page;
  }

  const listening = await servePages(address, {
    "/healthz": () => probePage(whyStuck()),
    "/readyz": readyPage,
    "/metrics": async () => {
      const body = await collectMetrics(latest?.store ?? store, latest?.status).metrics();
      return { status: 200, body, type: CONTENT_TYPE };
    },
  });
  const roundEnded: Exporter["roundEnded"] = (report) => {
    latest = report;
    patience = deadlineIn(patienceMs);
  };
  return { roundEnded, listening };
}

/**
 * A rollout stops at a pod that is not ready. So readiness means that this release works here, not that the node is
 * healthy.
 */
function readiness({ problems, status }: RoundReport): Page {
  const failure = problems.find(({ code }) => code === "install-failed" || code === "cut-short");
  if (failure || !status) return probePage(failure?.message ?? "the round broke off");
  const { protection, unread } = status;
  if (protection.state === "unprotected") return probePage(protection.reason);
  if (protection.state === "protected" || (unread && protection.state !== "needless")) return probePage(unread);
  return { status: 200, body: `ok, ${protection.reason}\n` };
}
