// The commands' work on kube-proxy's rules: `ledger explain SERVICE` and `ledger repair --services`.

import { canonicalAddress, hostPrefixOf } from "../cni/address.ts";
import { RESTART_PROXY } from "../doctor/advice.ts";
import { describeClients, describeDifferences, notesOn, serviceDriftFindings } from "../doctor/checks/services.ts";
import { attemptAsync, Failure, okValue } from "../host/failure.ts";
import { abridge } from "../host/text.ts";
import type { ServiceCheck } from "../services/check.ts";
import { readProxyRules } from "../services/read-rules.ts";
import { resyncProxy } from "../services/resync.ts";
import { CLIENTS, type Client, type ProxyRules, reachOf } from "../services/rules.ts";
import type { NodeReader } from "../snapshot/node.ts";
import { describeTable } from "../writers/rules.ts";
import { readServices } from "./cluster.ts";
import type { Context } from "./context.ts";
import { indent, type Line } from "./render/layout.ts";
import { firstOf, report } from "./render/text.ts";

const ENDPOINTS_SHOWN = 8;

type NamedFrontend = { service?: string; key: string };

type ExplainedFrontend = ReturnType<typeof frontendsIn>[number];

export async function explainServices(node: NodeReader, subject: string) {
  const matches = matcherFor(subject);
  const reading = await node.services(matches);
  const check = okValue(reading);
  // Without the API, the rules still show where a connection goes.
  const tables = await attemptAsync(async () => check?.tables ?? node.proxyRules());
  const services = okValue(tables)?.flatMap((table) => frontendsIn(table, matches, check)) ?? [];
  const failures = [
    ...(reading?.ok === false ? [reading.error.message] : []),
    ...(tables.ok ? [] : [tables.error.message]),
  ];
  const asFailures = (texts: string[]): Failure[] => texts.map((text) => new Failure("source-failed", text));
  return {
    services,
    failures: asFailures(failures.map((why) => `cannot check the Services: ${why}`)),
    warnings: asFailures(check && services.length > 0 ? notesOn(check).map(({ message }) => message) : []),
    lines: (isVerbose: boolean) => services.flatMap((each) => linesOn(each, isVerbose)),
  };
}

/** With credentials it resyncs only the tables that have drifted. Without them it resyncs every table. */
export async function repairServices(context: Context): Promise<number> {
  const { "dry-run": dryRun = false, verbose } = context.flags;
  const reading = await readServices(context);
  if (reading?.ok === false) throw new Error(`cannot check the Services: ${reading.error.message}`);
  const check = okValue(reading);
  const tables = check?.tables ?? (await readProxyRules(context.programs));
  if (check?.notApplicable || tables.length === 0)
    throw new Error(`nothing can be resynced: ${check?.notApplicable ?? "this node has no rules of kube-proxy's"}`);
  const drifted = new Set(
    check ? [...check.mismatches, ...check.missingSharedRules].map(describeTable) : tables.map(describeTable),
  );

  const resynced: string[] = [];
  for (const { backend, family } of tables.filter((table) => drifted.has(describeTable(table)))) {
    const asked = await attemptAsync(async () => {
      if (backend === "nftables") throw new Error(`that mode has no canary, so ${RESTART_PROXY}`);
      await resyncProxy(context, backend, family);
    });
    const table = describeTable({ backend, family });
    if (asked.ok) resynced.push(table);
    else context.failures.problem("write-failed", `kube-proxy does not resync ${table}: ${asked.error.message}`);
  }

  const findings = check ? serviceDriftFindings(check) : [];
  return report(context, {
    json: { dryRun, findings, resynced: dryRun ? [] : resynced, planned: dryRun ? resynced : [] },
    lines: () => [
      ...firstOf(
        findings.map(({ message }) => message),
        verbose,
      ),
      ...resynced.map((table) => `${dryRun ? "Would delete" : "Deleted"} kube-proxy's canary in ${table}.`),
      ...(resynced.length > 0 && !dryRun
        ? ["It rewrites its rules when it next looks, within about 35 s. Then run ledger doctor again."]
        : []),
      ...(drifted.size === 0 ? ["Found no Service whose rules have drifted."] : []),
    ],
    warnings: (check ? notesOn(check) : []).map(({ message }) => new Failure("source-skipped", message)),
  });
}

/** `subject` is `NAME`, `NAMESPACE/NAME`, `ADDRESS`, `ADDRESS:PORT` or a node port. A port may end in `/PROTOCOL`. */
function matcherFor(subject: string): (frontend: NamedFrontend) => boolean {
  const wanted = subject.toLowerCase();
  const address = canonicalAddress(subject);
  const start = address ? hostPrefixOf(address) : `${wanted}/`;
  return ({ service, key }) =>
    key === wanted || key.startsWith(start) || service === wanted || service?.split("/")[1] === wanted;
}

function frontendsIn(table: ProxyRules, matches: (frontend: NamedFrontend) => boolean, check?: ServiceCheck) {
  const { backend, family } = table;
  const expected = new Map(check?.frontends.filter((each) => each.family === family).map((each) => [each.key, each]));
  const written = [...table.frontends].map(([key, { service }]) => ({ key, service }));
  const chosen = new Map([...written, ...expected.values()].filter(matches).map(({ key, service }) => [key, service]));
  return [...chosen].map(([key, service]) => {
    const mismatches = check?.mismatches.filter(
      (each) => each.key === key && describeTable(each) === describeTable(table),
    );
    const isUncompared =
      !check || check.notApplicable || check.unknown.has(service ?? "") || check.changing.includes(service ?? key);
    const hasDrifted = Boolean(mismatches?.length) || table.missingSharedRules.length > 0;
    const otherwise = isUncompared ? "not compared" : "right";
    const leadsTo = (client: Client) => [...reachOf(table, key, client).endpoints].sort();
    return {
      service,
      port: expected.get(key)?.port,
      kind: expected.get(key)?.kind,
      address: key,
      backend,
      family,
      leadsTo: { outside: leadsTo("outside"), node: leadsTo("node") },
      unknownRule: reachOf(table, key, "outside").unknown,
      gaps: table.missingSharedRules,
      verdict: hasDrifted ? "drifted" : otherwise,
      mismatches: (mismatches ?? []).map(({ clients, missing, unreachable, leftOver, wrongAffinity }) => ({
        clients,
        missing,
        unreachable,
        leftOver,
        misstuck: wrongAffinity,
      })),
    };
  });
}

function linesOn(frontend: ExplainedFrontend, isVerbose: boolean): Line[] {
  const { service, port, kind, address, leadsTo, unknownRule, gaps, verdict, mismatches } = frontend;
  const most = isVerbose ? Number.POSITIVE_INFINITY : ENDPOINTS_SHOWN;
  const isAlike = leadsTo.outside.join() === leadsTo.node.join();
  const destinations = (isAlike ? [[...CLIENTS]] : CLIENTS.map((client) => [client])).map(
    (clients) =>
      `leads${describeClients(clients)} to ${abridge(leadsTo[clients[0] ?? "node"], most, ", ") || "no endpoint"}`,
  );
  return [
    `Service ${service ?? "of unknown name"}${port ? ` port ${port}` : ""}, at ${kind ? `its ${kind} ` : ""}${address}, in ${describeTable(frontend)}:`,
    ...indent([
      ...gaps.map((rule) => `broken: ${rule}`),
      ...destinations,
      ...(unknownRule ? [`and through a rule that ledger does not understand: ${unknownRule}`] : []),
      ...mismatches.map(
        (each) =>
          `drifted${describeClients(each.clients)}: ${describeDifferences([{ ...each, wrongAffinity: each.misstuck }], most)}`,
      ),
      ...(verdict === "right" ? ["as its EndpointSlices say"] : []),
      ...(verdict === "not compared" ? ["not compared with its EndpointSlices"] : []),
    ]),
    "",
  ];
}
