// Snapshots and pasted rules, as they reach the one who is asked for help.

import { gzipSync } from "node:zlib";
import { describe, expect, test } from "vitest";
import { fixture, runOn } from "../../support/saved.ts";

const refusal = (why) => ({
  status: 1,
  stdout: "",
  stderr: expect.stringMatching(`^ledger: cannot use \\S+: .*${why}.*\n$`),
});

describe("a snapshot", () => {
  const sample = fixture("snapshots/v1.json");
  const changed = (change) => JSON.stringify({ ...JSON.parse(sample), ...change });

  test("of format 1 opens whole", async () => {
    const { owners } = JSON.parse((await runOn(sample, "list", "--json", "--snapshot")).stdout);
    expect(owners.map(({ pod, verdict }) => `${pod.name} ${verdict}`).sort()).toEqual([
      "dns live",
      "ingress live",
      "ingress-old stale",
    ]);
    const { paths, history } = JSON.parse((await runOn(sample, "explain", "53/udp", "--json", "--snapshot")).stdout);
    expect([paths.map(({ answer }) => answer), history.map(({ event }) => event)]).toEqual([
      ["reaches", "reaches"],
      ["add"],
    ]);
    expect((await runOn(sample, "explain", "service-1", "--snapshot")).stdout).toContain(
      "leads to 10.60.0.2:8080, 10.60.0.3:8080",
    );
  });

  test.for([
    ["gzipped", gzipSync(sample)],
    [
      "indented, with CRLF and a byte order mark",
      `\uFEFF${JSON.stringify(JSON.parse(sample), undefined, 2).replaceAll("\n", "\r\n")}`,
    ],
  ])("gives the same %s", async ([, content]) =>
    expect(await runOn(content, "doctor", "--snapshot")).toEqual(await runOn(sample, "doctor", "--snapshot")),
  );

  test.for([
    ["not valid JSON", sample.slice(0, 9000)],
    ["not valid JSON", ""],
    ["gzip is damaged or cut short", gzipSync(sample).subarray(0, 900)],
    ["not a file of `ledger snapshot`", '{"findings": []}'],
    ["format 2, which needs ledger 9.0.0", changed({ ledgerSnapshot: 2, version: "9.0.0" })],
    ["sources must be of type object", changed({ sources: undefined })],
    ["evidence.*address is invalid", sample.replaceAll('"address":"10.42.0.3"', '"address":"10.42.0"')],
    ["more than 256 MiB", Buffer.concat(Array(300).fill(gzipSync(Buffer.alloc(2 ** 20))))],
  ])("is refused: %s", async ([why, content]) =>
    expect(await runOn(content, "doctor", "--snapshot")).toEqual(refusal(why)),
  );

  test("does not go with a flag that is about the node", async () =>
    expect(await runOn(sample, "doctor", "--data-dir=/x", "--snapshot")).toMatchObject({
      status: 2,
      stderr: expect.stringContaining("--data-dir does not go with --snapshot"),
    }));
});

describe("pasted rules", () => {
  const dump = fixture("rules/portmap-shadowed.rules");
  const explain = (text, port = "443") => runOn(text, "explain", port, "--rules");

  test("show which pod's rule is first", async () =>
    expect((await explain(dump)).stdout).toMatch(
      /^443.tcp is sent on to 10.42.0.2:443, but ledger cannot tell.* wins .*10.42.0.2.* loses .*10.42.0.3/s,
    ));

  test.for([
    ["with CRLF and a byte order mark", `\uFEFF${dump.replaceAll("\n", "\r\n")}`],
    ["between prompts", `root@node:~# sudo iptables-save\n[sudo] password for op:\n${dump}root@node:~# `],
    ["in a code fence", `Here are my rules:\n\n\`\`\`console\n${dump}\`\`\`\n`],
    ["indented, with blanks behind", dump.replace(/^(.*)$/gm, "    $1 ")],
    ["with counters", dump.replace(/^-A/gm, "[12:720] -A")],
    ["as a quotation", dump.replace(/^/gm, "> ")],
    [
      "with the colours of a pager, and blanks that do not break",
      dump.replaceAll("DNAT --to", "\u001b[1mDNAT\u001b[0m\u00a0--to"),
    ],
    ["with the quotes and dashes of a word processor", dump.replaceAll('--comment "', "—comment “")],
    ["twice", dump + dump],
    [
      "with a remark after a rule",
      dump.replace(/^-A.*(04018c912da2b1c13ae96|10.42.0.2:443)$/gm, "$&   <--- the old pod"),
    ],
    ["after a sentence that quotes a rule", `The DNAT rule with --dport 443 is stale:\n\n${dump}`],
    ["beside a grep of it", `${dump}$ iptables-save | grep 443\n${dump.match(/^.*443.*\n/gm).join("")}`],
    ["beside a filter chain", `${dump}$ iptables -S FORWARD\n-P FORWARD ACCEPT\n`],
    ["without comments", dump.replace(/^#.*\n/gm, "")],
  ])("give the same %s", async ([, text]) => expect(await explain(text)).toEqual(await explain(dump)));

  test("are followed at each address that a DNAT for the port names, but for a cluster IP", async () => {
    const taken = dump.replace(
      "-A PREROUTING",
      "-A PREROUTING -d 192.0.2.1/32 -p tcp -m tcp --dport 80 -j DNAT --to-destination 172.17.0.2:80\n$&",
    );
    expect((await explain(taken, "80")).stdout.match(/(?<=\n)80.tcp is .*? to [\d.]+/g)).toEqual([
      "80/tcp is sent on to 10.42.0.2",
      "80/tcp is taken by a rule in iptables-nft nat PREROUTING, which sends it to 172.17.0.2",
    ]);
  });

  const linesWith = (pattern) =>
    `${dump
      .split("\n")
      .filter((line) => pattern.test(line))
      .join("\n")}\n`;
  const OLD = "CNI-DN-04018c912da2b1c13ae96";
  const NEW = "CNI-DN-594a97af1042c304405bb";

  test.for([
    ["cut short", dump.slice(0, dump.lastIndexOf("COMMIT"))],
    ["only a part of a table", linesWith(/443/)],
    [
      "only a part of a table",
      `$ iptables -t nat -S CNI-HOSTPORT-DNAT\n${linesWith(/ee48/)}$ iptables -t nat -S CNI-HOSTPORT-DNAT\n${linesWith(/dnat name/)}`,
    ],
    ["a filter such as grep", `$ iptables-save | grep -v KUBE\n${linesWith(/^(?!.*KUBE)/)}`],
    ["two different nat tables", dump.replace(/^.*594a97af.*\n/gm, "") + dump],
    [`lacks the chain ${OLD}`, dump.replace(/^(:|-A )CNI-DN-04018.*\n/gm, "")],
  ])("that are not whole say who claims the port, and no more: %s", async ([why, text]) => {
    const { status, stdout } = await runOn(text, "explain", "443", "--json", "--rules");
    expect([status, JSON.parse(stdout)]).toMatchObject([
      1,
      {
        paths: [],
        ports: [],
        claims: [{ chain: OLD, isOrdered: true }, { chain: NEW }],
        problems: [expect.stringMatching(`${why}.*iptables-save`)],
      },
    ]);
  });

  test.for([
    ["two greps", `$ iptables-save | grep 8383\n${linesWith(/8383/)}$ iptables-save | grep ee48\n${linesWith(/ee48/)}`],
    ["two greps with a sentence between", `${linesWith(/594a97af/)}\nAnd the old one:\n\n${linesWith(/04018c91/)}`],
    ["a sorted grep", `$ iptables-save | grep 443 | sort\n${linesWith(/8383/)}${linesWith(/ee48/)}`],
  ])("give both claims and no order for %s", async ([, text]) =>
    expect(JSON.parse((await runOn(text, "explain", "443", "--json", "--rules")).stdout).claims).toMatchObject([
      { isOrdered: false },
      { isOrdered: false },
    ]),
  );

  test.for(["➜  ~", "user@host ~>", "root@node1 ~ #", "bash-5.1#", "</details>"])(
    "may be followed by %s",
    async (prompt) =>
      expect(await explain(`${linesWith(/dnat name/)}${prompt}`)).toMatchObject({
        stdout: expect.stringContaining(`1.  ${OLD}`),
      }),
  );

  test.for([
    ["left out", (text) => text.replace(/^.*tcp dport 80 dnat to 10.42.0.2.*/m, "# ... snip ...")],
    ["wrapped", (text) => text.replace(/^(.{80})(?=.)/gm, "$1\n")],
    [
      "only a part",
      (text) =>
        `$ nft list table ip cni_hostport | grep -v aaaa\n${/^table ip cni.*?^\}/ms.exec(text)[0].replace(/^.*aaaa.*\n/gm, "")}`,
    ],
    ["only a part", (text) => `table ip cni_hostport {\n${/chain prerouting.*?\}/s.exec(text)[0]}\n}`],
  ])("in nft's text are not followed if they are %s: %#", async ([why, damage]) =>
    expect(await explain(damage(fixture("rules/portmap-1.9.1.nft")), "80")).toMatchObject({
      status: 1,
      stderr: expect.stringContaining(why),
    }),
  );

  test("show where Docker sends a port, although the node's links are not known", async () => {
    const docker =
      "-N DOCKER\n-A PREROUTING -j DOCKER\n-A DOCKER ! -i docker0 -p tcp -m tcp --dport 8080 -j DNAT --to-destination 172.17.0.2:80\nCOMMIT";
    expect((await explain(dump.replace("COMMIT", docker), "8080")).stdout).toMatch(
      /^8080.tcp is sent on to 172.17.0.2:80.*in Docker's iptables-nft/s,
    );
  });

  test("with only DNAT rules give no order", async () =>
    expect((await explain(linesWith(/-j DNAT/))).stdout).toMatch(
      /in an order that the text does not show:\n.*10.42.0.2:443\n.*10.42.0.3:443\n/,
    ));

  test("that are cut at any line never name the second pod as the first", async () => {
    const asListed = dump
      .replace(/^:(\S+) - .*/gm, "-N $1")
      .replace(/^:(\S+) (\w+) .*/gm, "-P $1 $2")
      .replace(/^(\*|#|COMMIT).*\n/gm, "");
    for (const text of [dump, asListed]) {
      const lines = text.split("\n");
      for (const cut of lines.flatMap((_, at) => [lines.slice(0, at), lines.slice(at)])) {
        const { paths = [], ports = [] } = JSON.parse(
          (await runOn(cut.join("\n"), "explain", "443", "--json", "--rules")).stdout,
        );
        const winners = ports.flatMap(({ rules }) =>
          rules.filter(({ wins }) => wins).map(({ forward }) => forward.address),
        );
        expect(
          [paths.filter(({ answer }) => answer !== "cannot tell"), winners.includes("10.42.0.3")],
          cut.join("\n"),
        ).toEqual([[], false]);
      }
    }
  });

  test("of a listing without -v do not blame a rule that may be for another link", async () => {
    const listing = (rule) =>
      ["PREROUTING", "INPUT", "OUTPUT", "POSTROUTING"]
        .map((chain) => `Chain ${chain} (policy ACCEPT)\n${chain === "PREROUTING" ? rule : ""}\n`)
        .join("\n");
    const outcomeOf = async (rule) =>
      JSON.parse((await runOn(listing(rule), "explain", "80", "--json", "--rules")).stdout).paths[0].outcome;
    expect([
      await outcomeOf("DNAT  tcp  --  0.0.0.0/0  0.0.0.0/0  tcp dpt:80 to:10.9.9.9:3128"),
      await outcomeOf("0  0 DNAT  tcp  --  *  *  0.0.0.0/0  0.0.0.0/0  tcp dpt:80 to:10.9.9.9:3128"),
    ]).toEqual(["unknown", "taken"]);
  });

  test.for([
    ["wrapped or left out", dump.replace(/^(.{80})(?=.)/gm, "$1\n")],
    ["wrapped or left out", dump.replace(/(^-A CNI-DN-.*\n)+/m, "...\n")],
    ["wrapped or left out", `* ${linesWith(/dnat name/)}`],
    ["only a part of a table", "Chain PREROUTING (policy ACCEPT)\ntarget     prot opt source   destination\n"],
    ["JSON is cut short", '$ nft -j list ruleset\n{"nftables": [{"metainfo": {}}, {"table"'],
    ["no nat table", "*filter\n:FORWARD DROP [0:0]\nCOMMIT\n"],
    ["no rules", ""],
    ["more than 64 MiB", Buffer.alloc(2 ** 26 + 1)],
  ])("are refused: %s", async ([why, text]) => expect(await explain(text)).toEqual(refusal(why)));
});

test.for([
  ["70000 is no port", ["explain", "70000"]],
  ["0 is no port", ["explain", "192.0.2.1:0"]],
  ["did you mean doctor?", ["docter"]],
  ["did you mean --verbose?", ["doctor", "--verbos"]],
])("what is mistyped is refused: %s", async ([words, args]) =>
  expect(await runOn(fixture("snapshots/v1.json"), ...args, "--snapshot")).toMatchObject({
    status: 2,
    stderr: expect.stringContaining(words),
  }),
);
