import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { judge } from "../../src/verdict/judge.ts";
import { assembleOwners } from "../../src/verdict/owners.ts";
import { plan } from "../../src/verdict/plan.ts";
import { FIXTURES } from "./paths.ts";

/** A data directory as the release of that format wrote it. Never edit one: add the next. */
export const formatSample = (version) => join(FIXTURES, "formats", `v${version}`);

export function sampleRecordText() {
  const dir = join(formatSample(1), "records");
  return readFileSync(join(dir, readdirSync(dir)[0]), "utf8");
}

/** What would go on a node on which provably nothing runs. */
export function planForEmptyNode(table, more = {}) {
  const papers = {
    records: [],
    leases: [],
    cache: [],
    recalled: [],
    elsewhere: new Set(),
    sealed: new Map(),
    holds: new Set(),
    ...more,
  };
  const owners = assembleOwners({ tables: [table], failures: [] }, papers, { leases: false, graceSeconds: 0 });
  const now = { boot: "boot", hostNamespace: 1, uptime: 0 };
  const evidence = {
    ...papers,
    now,
    graceSeconds: 0,
    links: { ok: true, value: [] },
    view: { namespaces: [], runningAdds: [] },
    runtimes: [],
  };
  return plan(judge(owners, evidence), [table], () => true);
}
