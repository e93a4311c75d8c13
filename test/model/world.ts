// A simulated node. Its nat tables hold real rule text, which the product's own parser and renderer work on.
import { dnatChainName } from "../../src/cni/rule-names.ts";

export const DNAT = "CNI-HOSTPORT-DNAT";
export const BRIDGE = { name: "cni0", index: 1, kind: "bridge" };
/** So few that they are soon used again. */
export const POOLS = { net: ["10.0.0.2", "10.0.0.3", "10.0.0.4"], fast: ["10.1.0.2", "10.1.0.3"] };
export const ipv6For = (address) => `fd00::${address.at(-1)}`;
export const familyOf = (address) => (address.includes(":") ? "ipv6" : "ipv4");

const SECONDS_PER_STEP = 0.05;

/** What a reboot takes away. */
export function bootedKernel() {
  return {
    uptime: 10,
    nextIndex: 2,
    tables: { ipv4: new Map([[DNAT, []]]), ipv6: new Map([[DNAT, []]]) },
    /** CRI-O's map, by port, and its file on each sandbox, by ID. */
    elements: new Map(),
    publications: new Map(),
    namespaces: [],
    hostAddresses: [],
    /** By slot: the container that runs there, or is starting. */
    pods: new Map(),
    runningAdds: new Set(),
    tickets: new Set(),
    leaders: new Map(),
    runtimes: Object.fromEntries(["containerd", "crio", "docker"].map((name) => [name, { pid: 1, listed: new Map() }])),
  };
}

export function newWorld(climate) {
  const disk = { leases: new Map(), cache: new Map(), records: new Map(), notes: new Map(), journal: [] };
  return {
    climate,
    boot: 1,
    tick: 0,
    wallMs: 1e12,
    ...bootedKernel(),
    ...disk,
    everAttached: [],
    removedTexts: [],
    /** The rules that a reorder has taken a port from. */
    displaced: [],
    events: [],
    violations: [],
  };
}

export function letTimePass(world, seconds = SECONDS_PER_STEP) {
  world.tick++;
  world.uptime += seconds;
  world.wallMs += seconds * 1000;
}

export const momentOf = ({ boot, uptime, wallMs }) => ({
  boot: `boot-${boot}`,
  hostNamespace: 1,
  uptime,
  time: new Date(wallMs).toISOString(),
});

/** The kernel hands out the lowest free inode, so a dead pod's is the next namespace's. */
export function lowestFree(taken) {
  let number = 10;
  while (taken.includes(number)) number++;
  return number;
}

export function makeNetns(world, mount) {
  const inode = lowestFree(world.namespaces.map((netns) => netns.inode));
  const netns = { inode, mount, cookie: world.tick, bornAt: world.uptime, pids: [], interfaces: [] };
  world.namespaces.push(netns);
  return netns;
}

export function startProcess(world, netns) {
  if (netns.pids.length === 0) netns.pids = [lowestFree(world.namespaces.flatMap(({ pids }) => pids))];
}

/** The interfaces that live pods have, from the moment that they get an address until their DEL begins. */
export const liveInterfaces = (world) =>
  [...world.pods.values()].flatMap(({ netns }) =>
    netns.interfaces.filter(({ addresses, isLeaving }) => addresses.length > 0 && !isLeaving),
  );

/** `{ family, chain, text }` in the order in which portmap writes them. */
export function rulesOf({ id, network, port, addresses }) {
  if (!port) return [];
  const chain = dnatChainName(network, id);
  const match = `-p tcp -m tcp --dport ${port}`;
  const comment = `-m comment --comment "dnat name: \\"${network}\\" id: \\"${id}\\""`;
  return addresses.flatMap((address) => {
    const [family, target] = address.includes(":") ? ["ipv6", `[${address}]`] : ["ipv4", address];
    return [
      { family, chain, text: `-A ${chain} ${match} -j DNAT --to-destination ${target}:80` },
      { family, chain: DNAT, text: `-A ${DNAT} -p tcp ${comment} -m multiport --dports ${port} -j ${chain}` },
    ];
  });
}

export const hasRule = (world, { family, chain, text }) => world.tables[family].get(chain)?.includes(text) ?? false;

/** portmap's ADD, as one function for each of its writes. */
export const portmapWrites = (world, attachment) =>
  rulesOf(attachment).flatMap((rule) => [
    ...(rule.chain === DNAT
      ? []
      : [() => world.tables[rule.family].has(rule.chain) || restore(world, rule.family, [`-N ${rule.chain}`])]),
    () => hasRule(world, rule) || restore(world, rule.family, [rule.text]),
  ]);

export function portmapDel(world, { id, network }) {
  const chain = dnatChainName(network, id);
  for (const table of Object.values(world.tables)) {
    table.set(
      DNAT,
      table.get(DNAT).filter((line) => !line.endsWith(chain)),
    );
    table.delete(chain);
  }
}

/** The DNAT rule that a packet for this port meets first. */
export function winnerOf(world, family, port) {
  const table = world.tables[family];
  return table
    .get(DNAT)
    .filter((jump) => jump.includes(`--dports ${port} `))
    .flatMap((jump) => table.get(jump.split(" ").at(-1)))
    .find((rule) => rule.includes(`--dport ${port} `));
}

export const copyOf = (table) => new Map([...table].map(([chain, lines]) => [chain, [...lines]]));

/** iptables-restore: all of the commands or none. */
export function restore(world, family, commands) {
  const table = copyOf(world.tables[family]);
  for (const command of commands) {
    const [, verb, chain, position, spec] = /^(-\w) (\S+)(?: (\d+))?(?: (.*))?$/.exec(command);
    const lines = table.get(chain);
    const text = `-A ${chain} ${spec}`;
    const target = / -j (CNI-DN-\w+)$/.exec(command)?.[1];
    if (verb === "-N" ? lines : !lines || (target && !table.has(target))) return false;
    if (verb === "-N") table.set(chain, []);
    if (verb === "-A" || verb === "-I") lines.splice(position ? position - 1 : lines.length, 0, text);
    if (verb === "-D" && (!lines.includes(text) || !lines.splice(lines.indexOf(text), 1))) return false;
    const isInUse = () => lines.length > 0 || table.get(DNAT).some((line) => line.endsWith(chain));
    if (verb === "-X" && (isInUse() || !table.delete(chain))) return false;
  }
  world.tables[family] = table;
  return true;
}

export const isAt = (netns, path) =>
  netns.pids.some((pid) => path === `/proc/${pid}/ns/net`) || (path !== undefined && netns.mount === path);
