// One row for each rule of docs/design/verdicts.md: a node, the verdict on the pod `old`, and what a sweep would take from it.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { dnatChainName } from "../../../src/cni/rule-names.ts";
import { emptyNetns } from "../../../src/netns/netns.ts";
import { idKey } from "../../../src/store/record.ts";
import { plan } from "../../../src/verdict/plan.ts";
import { REASON_CODES } from "../../../src/verdict/reason.ts";
import { NOW, surveyOf, tableFrom, wallMsAt } from "../../support/evidence.ts";
import { ROOT } from "../../support/paths.ts";

const OLD = "4fc25ef58ce1";
const NEW = "f170c9b76c2c";
const ADDRESS = "10.42.0.2";
const OTHER_ADDRESS = "10.42.0.3";
const CHAIN = dnatChainName("cbr0", OLD);
const JUMP = String.raw`-A CNI-HOSTPORT-DNAT -p tcp -m comment --comment "dnat name: \"cbr0\" id: \"${OLD}\"" -m multiport --dports 80 -j ${CHAIN}`;
const MASQUERADE = String.raw`-A ${CHAIN.replace("DN-", "")}000 -d 10.42.0.0/24 -m comment --comment "name: \"cbr0\" id: \"${OLD}\"" -j ACCEPT`;
const dnatTo = (address) => `-A ${CHAIN} -p tcp -m tcp --dport 80 -j DNAT --to-destination ${address}:80`;
const rules = (...lines) => [tableFrom([`-N ${CHAIN}`, ...lines].join("\n"))];

const veth = { name: "veth-old", index: 7, kind: "veth", peerNetnsId: 1 };
const laterVeth = { name: "veth-new", index: 9, kind: "veth", peerNetnsId: 2 };
const daemon = { pid: 50, command: "containerd" };
const holding = (...addresses) => addresses.map((address) => ({ address, assignedAt: 1001 }));
const netns = (more) => ({ ...emptyNetns(100), pids: [144], hostLinks: [veth], addresses: holding(ADDRESS), ...more });
const attachment = { id: OLD, ifname: "eth0", network: "cbr0" };
const record = (more) => ({
  ...attachment,
  ...NOW,
  uptime: 1002,
  time: new Date(wallMsAt(1002)).toISOString(),
  addresses: [`${ADDRESS}/24`],
  replaced: [],
  ports: [],
  netns: { inode: 100 },
  link: veth,
  origin: "add",
  criSandbox: true,
  caller: daemon,
  pidNamespace: "initial",
  ...more,
});
const lease = (more) => ({ ...attachment, address: ADDRESS, writtenMs: wallMsAt(1000), ...more });
const runtime = (state, more) => ({
  outcome: "listed",
  socket: "cri",
  runtime: "containerd",
  uptime: NOW.uptime,
  daemon,
  ...more,
  sandboxes: state ? [{ id: OLD, state, stateName: state }] : [],
});
const call = (verb, more) => ({ ...attachment, verb, addresses: [], ...more });

const running = { records: [record()], namespaces: [netns()] };
const idle = { records: [record()], namespaces: [netns({ pids: [] })] };
const starting = { ...idle, records: [record({ uptime: NOW.uptime - 200 })] };
const linkless = record({ link: undefined, netns: { inode: 100, cookie: "1" } });
const successor = { records: [record({ id: NEW, link: laterVeth })], namespaces: [netns({ hostLinks: [laterVeth] })] };
const elsewhere = { pidNamespace: "another" };
const noIpv6 = { backend: "iptables-nft", family: "ipv6", why: "it failed" };
const down = { outcome: "failed", socket: "cri", runtime: "containerd", why: "it timed out" };

const ALL = ["jump", ADDRESS];
// biome-ignore format: a row to a line
const ROWS = [
  // Proofs of life
  ["a process in its namespace proves life", running, "live", "process-running"],
  ["its address in a namespace with a process proves life", { namespaces: [netns()], records: [record({ boot: "last" })] }, "live", "address-served"],
  ["its own ADD proves life", { calls: [call("ADD")] }, "live", "own-call"],
  ["a plugin that is running its ADD proves life", { view: { runningAdds: [{ id: OLD }] } }, "live", "add-running"],
  ["a runtime that lists it as running proves life", { ...idle, runtimes: [runtime("running")] }, "live", "runtime-running"],
  ["life vetoes a runtime's word that it has stopped", { ...running, runtimes: [runtime("stopped")] }, "live", "process-running"],
  ["a lease proves no life", { leases: [lease()] }, "stale", "address-free", [...ALL, "lease"]],

  // Positive proofs of death
  ["its DEL outranks life", { ...running, calls: [call("DEL")] }, "stale", "own-del", ALL],
  ["a DEL that waits for another call's sweep leaves its TCP rules to portmap", { ...running, calls: [call("DEL", { isDelegated: true, isServedByPortmap: true })] }, "stale", "own-del"],
  ["a DEL covers only its own interface", { tables: rules(JUMP, dnatTo(ADDRESS), dnatTo(OTHER_ADDRESS)), namespaces: [netns()], records: [record(), record({ ifname: "eth1", addresses: [`${OTHER_ADDRESS}/24`] })], calls: [call("DEL", { ifname: "eth1" })] }, "live", "process-running", [OTHER_ADDRESS]],
  ["a recorded DEL proves death", { ...running, records: [record({ deleted: NOW })] }, "stale", "had-del", ALL],
  ["an earlier boot proves death", { records: [record({ boot: "last" })] }, "stale", "earlier-boot", ALL],
  ["a recorded link that is gone proves death", { records: [record()] }, "stale", "link-gone", ALL],
  ["a positive proof needs no runtime", { records: [record()], runtimes: [down] }, "stale", "link-gone", ALL],
  ["of two addresses without a record, the earlier goes once the later is served", { tables: rules(JUMP, dnatTo(OTHER_ADDRESS), dnatTo(ADDRESS)), namespaces: [netns()] }, "live", "process-running", [OTHER_ADDRESS]],
  ["but not the later one", { tables: rules(JUMP, dnatTo(ADDRESS), dnatTo(OTHER_ADDRESS)), namespaces: [netns()] }, "live", "process-running"],
  ["nor beside a second interface", { tables: rules(JUMP, dnatTo(OTHER_ADDRESS), dnatTo(ADDRESS)), namespaces: [netns({ hostLinks: [veth, laterVeth] })] }, "live", "process-running"],
  ["its own namespace gives life when its veth has been moved away", { records: [record({ netns: { inode: 100, birth: "1" } })], namespaces: [netns({ hostLinks: [], kinds: ["veth"], births: ["1"] })] }, "live", "address-served"],
  ["an ID that is back at its address voids the record", { records: [record({ deleted: NOW })], namespaces: [netns({ hostLinks: [laterVeth] })] }, "live", "address-served"],
  ["a newer result for another namespace voids the record", { records: [record({ boot: "last", netns: { path: "/run/netns/a" } })], cache: [{ ...attachment, cidrs: [`${ADDRESS}/24`], sandboxPath: "/run/netns/b", writtenMs: wallMsAt(2000) }], namespaces: [netns({ mounts: ["/run/netns/b"], addresses: holding("10.9.9.9") })] }, "live", "process-running"],
  ["the record of an ID that can come back yields to unread leases", { records: [record({ criSandbox: false })], failed: "leases" }, "unsure", "source-failed"],
  ["its own runtime's word that it has stopped proves death, but frees no address", { ...idle, leases: [lease()], runtimes: [runtime("stopped")] }, "stale", "runtime-stopped", ALL],
  ["without a record, that word yields to an unread result cache", { runtimes: [runtime("stopped")], failed: "cache" }, "unsure", "source-failed"],
  ["a live successor at its address proves death", { ...successor, runtimes: [down] }, "stale", "address-taken", ALL],
  ["another's lease alone proves no successor", { namespaces: [netns()], leases: [lease({ id: NEW })] }, "live", "process-running"],

  // Absences
  ["an address that a whole search does not find proves death", {}, "stale", "address-free", ALL],
  ["an unread family leaves it open while a pod that may be it has such an address", { ruleFailures: [noIpv6], namespaces: [netns({ addresses: holding("fd00::2") })] }, "unsure", "source-failed"],
  ["an unread family in which no pod has an address blocks nothing", { ruleFailures: [noIpv6], namespaces: [netns({ addresses: holding(OTHER_ADDRESS) })] }, "stale", "address-free", ALL],
  ["a namespace that a whole search does not find proves death", { records: [linkless] }, "stale", "netns-gone", ALL],
  ["an absence yields to its link", { ...idle, namespaces: [netns({ pids: [], addresses: holding("10.9.9.9") })] }, "unsure", "link-exists"],
  ["an absence yields to a possible guest", { namespaces: [netns({ addresses: [] })] }, "unsure", "out-of-sight"],
  ["an absence yields to a veth whose peer cannot be read", { namespaces: [netns({ pids: [], addresses: [], unreadable: "EPERM" })] }, "unsure", "out-of-sight"],
  ["an absence yields to a runtime that failed", { runtimes: [down] }, "unsure", "runtime-failed"],
  ["an absence yields to a sandbox that is starting", { runtimes: [runtime("changing")] }, "unsure", "runtime-starting"],
  ...["ledger", "links", "processes", "namespaces", "leases", "cache", "runtimes"].map((failed) => [`an absence yields to a failed reading of the ${failed}`, { failed }, "unsure", "source-failed"]),
  ["a namespace without a process is no proof either way", idle, "unsure", "address-idle"],

  // Processes
  ["another PID namespace covers no process", { records: [linkless], view: elsewhere }, "unsure", "out-of-sight"],
  ["being in a CNI call covers no process", { records: [linkless], view: elsewhere, calls: [call("ADD", { id: NEW })] }, "unsure", "out-of-sight"],
  ["the PID namespace of its own runtime covers its processes", { records: [{ ...linkless, ...elsewhere }], view: elsewhere }, "stale", "netns-gone", ALL],
  ["a node's container covers its pods", { view: { ...elsewhere, isNodeContainer: true } }, "stale", "address-free", ALL],
  ["a veth is followed from any PID namespace", { records: [record()], view: elsewhere }, "stale", "link-gone", ALL],

  // A runtime's silence
  ["silence on a young sandbox proves nothing", { ...starting, runtimes: [runtime()] }, "unsure", "address-idle"],
  ["another runtime's silence proves nothing", { ...idle, runtimes: [runtime(undefined, { daemon: { pid: 60, command: "crio" } })] }, "unsure", "address-idle"],
  ["silence counts after ten minutes", { ...idle, runtimes: [runtime()] }, "stale", "runtime-forgot", ALL],
  ["silence waits for a longer graceSeconds", { ...idle, runtimes: [runtime()], graceSeconds: 7200 }, "unsure", "address-idle"],
  ["silence does not count on a sighting that is newer than it", { ...starting, runtimes: [runtime()], sightings: [{ id: OLD, socket: "cri", uptime: NOW.uptime - 1, answeredBy: NOW.uptime + 1 }] }, "unsure", "address-idle", []],
  ["silence counts once the runtime has listed it", { ...starting, runtimes: [runtime()], sightings: [{ id: OLD, socket: "cri", uptime: NOW.uptime - 1 }] }, "stale", "runtime-forgot", ALL],
  ["silence counts once the runtime has restarted", { ...starting, runtimes: [runtime(undefined, { daemon: { ...daemon, pid: 51 } })] }, "stale", "runtime-forgot", ALL],

  // Identity
  ["a live container keeps an address that is on no interface", { tables: [], namespaces: [netns()], records: [record({ network: "fast", ifname: "net1", link: undefined, addresses: ["10.1.0.2/24"] }), record({ network: "main" })], leases: [lease({ network: "fast", ifname: "net1", address: "10.1.0.2" })] }, "live", "process-running"],
  ["a pause process gives no life to an interface that is gone", { records: [record()], namespaces: [netns({ hostLinks: [], addresses: [] })] }, "stale", "link-gone", ALL],
  ["an interface that was added again loses its old address", { tables: rules(JUMP, dnatTo(OTHER_ADDRESS), dnatTo(ADDRESS)), ...running, records: [record({ replaced: [OTHER_ADDRESS] })] }, "live", "process-running", [OTHER_ADDRESS]],
  ["an inode is no identity", { records: [linkless], namespaces: [netns({ hostLinks: [], addresses: [], cookie: "2" })] }, "stale", "netns-gone", ALL],
  ["the host gives no life", { view: { hostAddresses: holding(ADDRESS) } }, "stale", "address-free", ALL],
  ["a nested cluster's pod gives no life", { namespaces: [netns({ hostLinks: [], kinds: ["veth"] })] }, "stale", "address-free", ALL],

  // Obstacles
  ["a hold keeps a stale owner", { holds: [idKey(OLD)] }, "stale", "address-free"],
  ["a record that cannot be read keeps its owner", { files: [{ state: "sealed", path: `/${idKey(OLD)}-0`, why: "EIO" }] }, "unsure", "record-sealed"],
  ["a chain that names nobody stays", { tables: rules(dnatTo(ADDRESS)) }, "unsure", "unnamed-chain"],
  ["a chain with another writer's rule stays", { tables: rules(JUMP, dnatTo(ADDRESS), `-A ${CHAIN} -j LOG`) }, "unsure", "foreign-rule"],
  ["a chain that names no address yet stays", { tables: [tableFrom(MASQUERADE)] }, "unsure", "empty-chain"],
  ["a young lease stays", { tables: [], leases: [lease({ writtenMs: wallMsAt(NOW.uptime - 60) })] }, "unsure", "young-lease"],
  ["a lease that only a forward jump during the search dates ahead stays", { tables: [], leases: [lease({ writtenMs: wallMsAt(NOW.uptime + 3600) })] }, "unsure", "young-lease"],
  ["a lease that a backward jump during the search dates ahead stays", { tables: [], leases: [lease({ writtenMs: wallMsAt(NOW.uptime + 1), isAhead: true })] }, "unsure", "young-lease"],
  ["a lease from before the clock went back is not young", { tables: [], leases: [lease({ writtenMs: wallMsAt(NOW.uptime + 3600), isAhead: true })] }, "stale", "address-free", ["lease"]],
  ["a manual reservation stays", { tables: [], leases: [lease({ id: "printer", ifname: undefined })] }, "unsure", "manual-lease"],
  ["a lease of another network namespace stays", { tables: [], leases: [lease()], records: [record({ hostNamespace: 2 })] }, "unsure", "other-netns"],
];

const takenBy = ({ tables, leases }) => [
  ...tables.flatMap((table) => table.rules.map(({ text }) => /--to-destination (\S+):/.exec(text)?.[1] ?? "jump")),
  ...leases.map(() => "lease"),
];

test.for(ROWS)("%s", ([, node, verdict, code, taken = []]) => {
  const survey = surveyOf({ tables: rules(JUMP, dnatTo(ADDRESS)), ...node });
  const judgement = survey.judgements.find(({ owner }) => owner.id !== NEW);
  const removals = plan(survey, () => true).filter(({ id }) => id !== NEW);
  expect([judgement.verdict, judgement.code, removals.flatMap(takenBy).sort()]).toEqual([
    verdict,
    code,
    taken.toSorted(),
  ]);
});

test("the specification names every reason's code", () => {
  const specification = readFileSync(join(ROOT, "docs/design/verdicts.md"), "utf8");
  const codes = Object.values(REASON_CODES).flat();
  expect(codes.filter((code) => !specification.includes(`\`${code}\``))).toEqual([]);
});
