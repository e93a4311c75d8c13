// Seeded random rule sets in both iptables modes and native nftables, dense enough in what matters to a few known ports.

import { seeded } from "./sizes.ts";

const ADDRESSES = {
  ipv4: {
    subnets: [
      "192.0.2.0/24",
      "192.0.2.1",
      "192.0.2.2",
      "192.0.2.3",
      "10.42.0.0/20",
      "10.42.0.2",
      "127.0.0.0/8",
      "198.51.100.0/24",
    ],
    targets: ["10.42.0.2", "10.42.0.3", "10.42.0.99"],
  },
  ipv6: {
    subnets: ["2001:db8::/64", "2001:db8::1", "2001:db8::2", "fd00:42::/64", "fd00:42::2", "2001:db8:9::/48"],
    targets: ["[fd00:42::2]", "[fd00:42::3]", "[fd00:42::99]"],
  },
};
const PORTS = [80, 8080, 53, 9000, 22];
const LINKS = ["uplink", "cni0", "lo", "eth9"];
const SERVER_PORT = { tcp: 80, udp: 53 };

function diceOf(seed) {
  const numbers = seeded(seed, 3000);
  const pick = (...choices) => choices[numbers.pop() % choices.length];
  const some = (most, make) => Array.from({ length: numbers.pop() % (most + 1) }, make);
  return { pick, some, oneIn: (odds) => numbers.pop() % odds === 0 };
}

const linkSides = (hook) => ({ prerouting: ["i"], input: ["i"], forward: ["i", "o"] })[hook] ?? ["o"];

function iptablesRule({ pick, oneIn }, family, table, hook, callees) {
  const { subnets, targets } = ADDRESSES[family];
  const not = () => (oneIn(4) ? "! " : "");
  const protocol = pick("tcp", "tcp", "udp");
  const port = () =>
    pick(
      `-m ${protocol} ${not()}--dport ${pick(...PORTS, "1:1024")}`,
      `-m ${protocol} ${not()}--sport ${pick(80, 53, "1024:65535")}`,
      `-m multiport ${not()}--dports ${pick(...PORTS)},443,9000:9100`,
    );
  const matches = [
    oneIn(4) && `${not()}-s ${pick(...subnets)}`,
    oneIn(3) && `${not()}-d ${pick(...subnets)}`,
    oneIn(4) && `${not()}-${pick(...linkSides(hook))} ${pick(...LINKS, "cni+")}`,
    `-p ${protocol}`,
    oneIn(2) && port(),
    oneIn(4) &&
      `-m conntrack ${not()}--ctstate ${pick("NEW", "RELATED,ESTABLISHED", "DNAT", "INVALID", "SNAT", "UNTRACKED")}`,
    oneIn(5) && `-m ${pick("mark", "mark", "connmark")} ${not()}--mark ${pick("0x1/0x1", "0x2000/0x2000", "0")}`,
    oneIn(7) && `-m addrtype ${not()}--${pick("dst", "src")}-type ${pick("LOCAL", "UNICAST")}`,
    oneIn(9) && hook === "prerouting" && `-m addrtype ${not()}--dst-type LOCAL --limit-iface-in`,
    oneIn(9) &&
      protocol === "tcp" &&
      `-m tcp ${not()}${pick("--syn", "--tcp-flags ALL NONE", "--tcp-flags SYN,ACK SYN,ACK")}`,
    oneIn(6) && `-m set ${not()}--match-set hosts-${family} ${pick("src", "dst", "dst")}`,
    oneIn(8) &&
      `-m set ${not()}--match-set ${pick(`servers-${family} dst,dst`, `servers-${family} src,src`, "ports dst")}`,
    oneIn(7) &&
      `-m conntrack ${pick(`${not()}--ctorigdstport ${pick(...PORTS)}`, `${not()}--ctorigdst ${pick(...subnets)}`, `--ctdir ${pick("ORIGINAL", "REPLY")}`)}`,
    oneIn(3) &&
      hook === "prerouting" &&
      table !== "nat" &&
      `-m rpfilter ${pick("", "--invert", "--validmark --invert", "--loose")}`,
    oneIn(9) && family === "ipv6" && "-m rt --rt-type 0",
    oneIn(6) && '-m comment --comment "! -j DROP"',
    oneIn(25) && pick("-m statistic --mode random --probability 0.5", "-m length --length 0:70"),
  ];
  const isDestination = hook === "prerouting" || hook === "output";
  const own = {
    raw: ["CT --notrack", "DROP"],
    mangle: [
      "MARK --set-mark 0x1/0x1",
      "MARK --set-mark 0",
      "CONNMARK --set-mark 0x1/0x1",
      "CONNMARK --restore-mark",
      "CONNMARK --save-mark --nfmask 0x1 --ctmask 0x1",
      "DROP",
    ],
    filter: ["DROP", "DROP", "REJECT", "ACCEPT"],
    nat: isDestination
      ? [
          ...targets.map((target) => `DNAT --to-destination ${target}:${SERVER_PORT[protocol]}`),
          "REDIRECT --to-ports 9",
        ]
      : ["MASQUERADE"],
  }[table];
  const action = pick(
    ...[...own, "ACCEPT", "RETURN"].map((target) => `-j ${target}`),
    ...callees.flatMap((chain) => [`-j ${chain}`, `-j ${chain}`, `-g ${chain}`]),
  );
  return [...matches.filter(Boolean), action].join(" ");
}

const HOOKS = {
  raw: ["prerouting", "output"],
  mangle: ["prerouting", "forward", "postrouting"],
  nat: ["prerouting", "output", "postrouting"],
  filter: ["input", "forward", "output"],
};

/** Input for iptables-restore that replaces every table. `nat` has the lines that are to stay in that one. */
function iptablesRules(dice, family, nat = []) {
  const { pick, some, oneIn } = dice;
  return Object.entries(HOOKS)
    .map(([table, hooks]) => {
      const chains = hooks.map((hook) => {
        const base = hook.toUpperCase();
        const outer = `OUTER-${hook}`;
        const inner = `INNER-${hook}`;
        const isUsed = oneIn(table === "filter" || table === "nat" ? 5 : 9);
        const rules = (chain, callees) =>
          isUsed
            ? some(3, () => `${pick("-A", "-I")} ${chain} ${iptablesRule(dice, family, table, hook, callees)}`)
            : [];
        const policy = isUsed && table === "filter" && hook === "forward" ? pick("ACCEPT", "DROP") : "ACCEPT";
        return {
          heads: [`:${base} ${policy} [0:0]`, `:${outer} - [0:0]`, `:${inner} - [0:0]`],
          rules: [...rules(base, [outer, inner]), ...rules(outer, [inner]), ...rules(inner, [])],
        };
      });
      return [
        `*${table}`,
        ...chains.flatMap(({ heads }) => heads),
        ...(table === "nat" ? nat : []),
        ...chains.flatMap(({ rules }) => rules),
        "COMMIT\n",
      ].join("\n");
    })
    .join("");
}

function nftRule({ pick, oneIn }, type, hook, callees) {
  const family = pick("ipv4", "ipv4", "ipv6");
  const protocol = pick("tcp", "tcp", "udp");
  const op = () => (oneIn(4) ? "!= " : "");
  const ip = family === "ipv4" ? "ip" : "ip6";
  const { subnets, targets } = ADDRESSES[family];
  const matches = [
    oneIn(3) && `${ip} ${pick("saddr", "daddr", "daddr")} ${op()}${pick(...subnets, `@hosts_${ip}`)}`,
    oneIn(4) &&
      `${pick(...linkSides(hook))}ifname ${op()}${pick(...LINKS.map((link) => `"${link}"`), '"cni*"', '{ "lo", "uplink" }')}`,
    oneIn(2)
      ? `${protocol} ${pick("dport", "dport", "sport")} ${pick(`${op()}${pick(...PORTS, "1-1024", "{ 80, 53 }", "@ports")}`, "> 1024", "<= 80")}`
      : `meta l4proto ${protocol}`,
    oneIn(4) &&
      pick(
        "ct state new",
        "ct state established,related",
        "ct state != established",
        "ct state { new, invalid }",
        "ct status dnat",
        "ct direction reply",
      ),
    oneIn(6) && pick(`meta mark & 0x1 ${pick("==", "!=")} 0x1`, "meta mark 0", "ct mark 1"),
    oneIn(6) &&
      `ct original ${pick(`proto-dst ${op()}${pick(...PORTS)}`, `${ip} ${pick("saddr", "daddr")} ${op()}${pick(...subnets)}`)}`,
    oneIn(8) && `fib ${pick("daddr", "saddr")} type ${op()}local`,
    oneIn(9) && `meta l4proto . th dport { tcp . ${pick(...PORTS)}, udp . 53 }`,
    oneIn(3) && hook === "prerouting" && `fib saddr . ${pick("", "mark . ")}iif oif ${pick("missing", "exists", "0")}`,
    oneIn(12) && family === "ipv6" && "rt type 0",
    oneIn(4) && "counter",
    oneIn(25) && pick("meta length < 70", "numgen random mod 2 0"),
  ];
  const target = pick(...targets);
  const own =
    type === "filter"
      ? [
          "drop",
          "drop",
          "meta mark set meta mark | 0x1",
          "ct mark set 1",
          "notrack",
          "ct state vmap { established : accept, new : drop }",
        ]
      : hook === "postrouting"
        ? ["masquerade"]
        : [`dnat ${ip} to ${target}:${SERVER_PORT[protocol]}`, "redirect to :9", "drop"];
  const action = pick(
    ...own,
    "accept",
    "return",
    ...callees.flatMap((chain) => [
      `jump ${chain}`,
      `goto ${chain}`,
      `th dport vmap { 80 : jump ${chain}, 53 : accept }`,
    ]),
  );
  return [...matches.filter(Boolean), action].join(" ");
}

function nftRules(dice) {
  const { pick, some, oneIn } = dice;
  const chains = some(2, (_, index) => {
    const type = pick("filter", "filter", "nat");
    const hook = pick(...(type === "nat" ? HOOKS.nat : ["prerouting", "forward", "forward", "output", "postrouting"]));
    const priority = type === "nat" ? pick(-150, -100, -90, 100) : pick(-300, -200, -150, -100, -10, 0, 10, 200);
    const policy = type === "filter" && hook === "forward" && oneIn(3) ? "drop" : "accept";
    const rules = (callees) => some(3, () => nftRule(dice, type, hook, callees)).join("\n");
    return `chain sub${index} {\n${rules([])}\n}\nchain base${index} {\ntype ${type} hook ${hook} priority ${priority}; policy ${policy};\n${rules([`sub${index}`])}\n}`;
  });
  return `table inet chance\ndelete table inet chance\ntable inet chance {
    set ports { type inet_service; elements = { 53, 8080 }; }
    set hosts_ip { type ipv4_addr; flags interval; elements = { 192.0.2.0/31, 10.42.0.2 }; }
    set hosts_ip6 { type ipv6_addr; elements = { 2001:db8::2, fd00:42::2 }; }
    ${chains.join("\n")}\n}\n`;
}

/** For `ipset restore`, before any of the rules. */
export const IPSETS = `create hosts-ipv4 hash:net
add hosts-ipv4 192.0.2.0/31
add hosts-ipv4 10.42.0.2
create hosts-ipv6 hash:ip family inet6
add hosts-ipv6 2001:db8::2
add hosts-ipv6 fd00:42::2
create servers-ipv4 hash:ip,port
add servers-ipv4 192.0.2.1,tcp:8080
add servers-ipv4 10.42.0.2,udp:53
create servers-ipv6 hash:net,port family inet6
add servers-ipv6 fd00:42::/64,tcp:80
create ports bitmap:port range 60-65535
add ports 8080
`;

/** By the program that loads it, its input. `nat` has, by family, portmap's lines in iptables-nft. */
export function randomRules(seed, nat) {
  const dice = diceOf(seed);
  return {
    "iptables-nft-restore": iptablesRules(dice, "ipv4", nat.ipv4),
    "ip6tables-nft-restore": iptablesRules(dice, "ipv6", nat.ipv6),
    "iptables-legacy-restore": iptablesRules(dice, "ipv4"),
    "ip6tables-legacy-restore": iptablesRules(dice, "ipv6"),
    nft: nftRules(dice),
  };
}

/** The faults of one family on the way back: in the pod `web`, in the node's neighbour table, and in its routes. */
function replyFaults({ pick }, family, inPod) {
  const [flag, gateway, web, other, free, clients] =
    family === "ipv4"
      ? ["-4", "10.42.0.1", "10.42.0.2", "10.42.0.3", "10.42.0.77", "192.0.2.0/25"]
      : ["-6", "fd00:42::1", "fd00:42::2", "fd00:42::3", "fd00:42::77", "2001:db8::/80"];
  const onNode = `ip ${flag}`;
  const pod = `${inPod} ip ${flag}`;
  const reset = [
    `${pod} route flush default; ${pod} route flush ${clients}; ${pod} rule delete pref 100; ${pod} route flush table 9`,
    `${pod} neighbour flush all nud all; ${onNode} neighbour flush dev cni0 nud all`,
    `${onNode} route flush table 9; ${onNode} rule delete pref 101`,
  ];
  const fault = pick(
    `${pod} route delete default`,
    `${pod} route replace default dev tun0`,
    `${pod} route replace default via ${pick(other, free)}`,
    `${pod} route add ${pick("blackhole", "prohibit")} ${clients}`,
    `${pod} route add ${clients} ${pick("dev tun0", "dev eth0", `via ${gateway}`)}`,
    `${pod} route add default dev tun0 table 9; ${pod} rule add pref 100 ${pick(`from ${web}`, "ipproto udp sport 53", "not fwmark 9", "fwmark 9")} lookup 9`,
    `${pod} route replace default dev tun0; ${pod} route add default via ${gateway} table 9; ${pod} rule add pref 100 from ${web} lookup 9`,
    `${pod} neighbour replace ${gateway} dev eth0 lladdr 02:00:00:00:00:63`,
    `${onNode} neighbour replace ${web} dev cni0 lladdr 02:00:00:00:00:63`,
    `${onNode} route add ${clients} dev ${pick("idle0", "cni0", "uplink")} table 9; ${onNode} rule add pref 101 ${pick("iif cni0", `from ${web}`, "iif eth9")} lookup 9`,
  );
  return { reset: `{ ${reset.join("; ")}; } 2>/dev/null || true; ${pod} route add default via ${gateway}`, fault };
}

/** Run once, before any of the scripts of `randomReplies`. */
export const replyLinks = (netns) => `ip link add idle0 up type bridge; ip link add idle1 master idle0 type veth
  nsenter --net=${netns} sh -ec 'ip tuntap add tun0 mode tun; ip link set tun0 up'`;

/** A script that replaces the last one's faults on the way back from the pod in `netns`. */
export function randomReplies(seed, netns) {
  const dice = diceOf(seed ^ 0x5bd1e995);
  const families = ["ipv4", "ipv6"].map((family) => ({
    ...replyFaults(dice, family, `nsenter --net=${netns}`),
    isUsed: dice.oneIn(4),
  }));
  return families.flatMap(({ reset, fault, isUsed }) => (isUsed ? [reset, fault] : reset)).join("\n");
}

/** A script that replaces the last one's policy rules and settings. */
export function randomRouting(seed) {
  const { pick, oneIn } = diceOf(~seed);
  const selector = () =>
    pick("iif uplink", "iif cni0", "fwmark 0x1/0x1 iif cni0", "fwmark 0x1/0x1 iif uplink", "iif uplink ipproto udp");
  const rules = ["-4", "-6"].flatMap((family) => [
    `ip ${family} rule delete pref 100 2>/dev/null || true`,
    oneIn(5) && `ip ${family} rule add pref 100 ${selector()} ${pick("prohibit", "blackhole", "lookup main")}`,
  ]);
  return [...rules, `sysctl -qw net.ipv4.conf.all.rp_filter=${pick(0, 0, 1, 2)}`].filter(Boolean).join("\n");
}
