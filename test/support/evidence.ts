// Evidence made by hand, for the tests of what is pure.

import { parseListing } from "../../src/netfilter/iptables/listing.ts";
import { INITIAL_PID_NAMESPACE } from "../../src/netns/netns.ts";
import { plan } from "../../src/verdict/plan.ts";
import * as inquiry from "../../src/verdict/survey.ts";
import { parseTable } from "../../src/writers/portmap/iptables.ts";

export const NOW = { boot: "this-boot", hostNamespace: 1, uptime: 5000, time: "2030-01-01T12:00:00.000Z" };

/** The wall clock at a moment of this boot. */
export const wallMsAt = (uptime) => Date.parse(NOW.time) + (uptime - NOW.uptime) * 1000;

export const tableFrom = (text) => parseTable("iptables-nft", "ipv4", parseListing(text));

/** A node on which every source was read and nothing was found, but for what is given. `failed` names a source. */
export function surveyOf({
  tables = [],
  ruleFailures = [],
  records = [],
  namespaces = [],
  calls = [],
  failed,
  ...given
}) {
  const {
    files = [],
    holds = [],
    forced = [],
    sightings = [],
    links = [],
    leases = [],
    cache = [],
    runtimes = [],
    view,
  } = given;
  const values = {
    ledger: { files: [...files, ...records.map((record) => ({ state: "good", record }))], holds, forced, sightings },
    processes: { namespaces, hostPids: [] },
    namespaces: { namespaces, hostAddresses: [], runningAdds: [], pidNamespace: INITIAL_PID_NAMESPACE, ...view },
    links: [...links, ...namespaces.flatMap(({ hostLinks }) => hostLinks)],
    leases,
    cache,
    runtimes,
    savedPorts: given.savedPorts ?? [],
    journal: [],
  };
  const readings = Object.entries(values).map(([source, value]) => [
    source,
    source === failed ? { ok: false, error: new Error("it broke") } : { ok: true, value },
  ]);
  const rules = { tables, failures: ruleFailures };
  const graceSeconds = given.graceSeconds ?? 120;
  return inquiry.surveyOf({ now: NOW, graceSeconds, calls, rules, order: [], ...Object.fromEntries(readings) });
}

/** What would go on a node on which provably nothing runs. */
export const planForEmptyNode = (table, more = {}) => plan(surveyOf({ tables: [table], ...more }), () => true);
