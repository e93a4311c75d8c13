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
    ["without comments", dump.replace(/^#.*\n/gm, "")],
  ])("give the same %s", async ([, text]) => expect(await explain(text)).toEqual(await explain(dump)));

  test("are followed at each address that a DNAT for the port names, but for a cluster IP", async () => {
    const taken = dump.replace(
      "-A PREROUTING",
      "-A PREROUTING -d 192.0.2.1/32 -p tcp -m tcp --dport 80 -j DNAT --to-destination 172.17.0.2:80\n$&",
    );
    expect((await explain(taken, "80")).stdout.match(/^80.tcp is .*? to [\d.]+/gm)).toEqual([
      "80/tcp is sent on to 10.42.0.2",
      "80/tcp is taken by a rule in iptables-nft nat PREROUTING, which sends it to 172.17.0.2",
    ]);
  });

  test.for([
    [
      "`iptables -L`.*paste the output of `iptables-save",
      "Chain PREROUTING (policy ACCEPT)\ntarget     prot opt source   destination\n",
    ],
    ["`iptables -S`", "-P PREROUTING ACCEPT\n-N CNI-HOSTPORT-DNAT\n"],
    ["nft without -j.*`nft -j list ruleset`", fixture("rules/portmap-1.9.1.nft")],
    ["nat table is cut short", dump.slice(0, dump.lastIndexOf("COMMIT"))],
    ["JSON is cut short", '$ nft -j list ruleset\n{"nftables": [{"metainfo": {}}, {"table"'],
    ["no nat table", "*filter\n:FORWARD DROP [0:0]\nCOMMIT\n"],
    ["no rules", ""],
    ["more than 64 MiB", Buffer.alloc(2 ** 26 + 1)],
  ])("are refused: %s", async ([why, text]) => expect(await explain(text)).toEqual(refusal(why)));
});
