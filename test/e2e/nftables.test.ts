// Rules that portmap 1.6.2 and 1.9.1 wrote, whose layouts differ. tool-versions.test.ts runs a real portmap 1.9.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { useNode } from "../support/fixture.ts";
import { FIXTURES } from "../support/paths.ts";
import { newId } from "../support/pods.ts";
import { NODE_ADDRESS } from "../support/traffic.ts";

const ruleset = (node) => node.must(["nft", "list", "ruleset"]);
const answers = (node) => Promise.all([node.answer(80), node.answer(80, { host: NODE_ADDRESS.ipv6 })]);
const without = (rules, pattern) => rules.replace(new RegExp(`^.*${pattern}.*\n`, "gm"), "");

describe.each(["1.6.2", "1.9.1"])("portmap %s's nftables layout", (version) => {
  // In both families, the older prerouting chain does not test for a local address.
  const egress = version === "1.6.2" ? ["takes-egress", "takes-egress"] : [];

  const captured = readFileSync(join(FIXTURES, `rules/portmap-${version}.nft`), "utf8");
  const [oldId, newPodId] = ["a", "b"].map((letter) => new RegExp(`${letter}{8}[0-9a-f]{56}`).exec(captured)[0]);

  async function twoPods() {
    const node = await useNode({ dualStack: true, subnet: "10.42.0.0/22", portmap: { backend: "nftables" } });
    const pods = [];
    for (const [name, id, ports] of [
      ["old", oldId, [80, "53/udp", "192.0.2.1@8443:80"]],
      ["new", newPodId, [80]],
    ]) {
      const pod = await node.sandbox(name, { id, ports });
      await node.cni("ADD", pod, { only: ["bridge"] });
      await node.serve(pod);
      pods.push(pod);
    }
    await node.must(["nft", "-f", "-"], { input: captured });
    expect(await answers(node)).toEqual(["old", "old"]);
    return { node, old: pods[0], successor: pods[1], loaded: await ruleset(node) };
  }

  test.each(["gc", "ADD", "DEL", "CHECK"])("%s removes the dead pod's rules and nothing else", async (trigger) => {
    const { node, old, successor, loaded } = await twoPods();
    await node.kill(old);
    expect(await node.isSilent(80)).toBe(true);

    if (trigger === "gc") await node.ledger("gc");
    else
      expect(
        await node.cni(trigger, successor, { only: ["ledger"], ...(trigger === "DEL" && { id: newId(), netns: "" }) }),
      ).toBe("");
    expect(await answers(node)).toEqual(["new", "new"]);
    expect(await ruleset(node)).toBe(without(loaded, `comment "${oldId}`));
  });

  test("live pods are kept, and a DEL without mappings takes its own", async () => {
    const { node, old, loaded } = await twoPods();
    await node.ledger("gc", "--all");
    expect([await ruleset(node), await node.findings()]).toEqual([loaded, [...egress, "conflict", "conflict"]]);
    await node.cni("DEL", old, { only: ["ledger"], mappings: [] });
    expect(await answers(node)).toEqual(["new", "new"]);
  });

  test("gc --all takes the ipMasq rules too, in one transaction, and undo --force restores the order", async () => {
    const { node, old, loaded } = await twoPods();
    await node.kill(old);
    expect(await node.findings()).toEqual(["shadowed", "shadowed", "stale", "stale", "leaked-lease"]);
    node.shim("nft", '[[ $* == *list* ]] || echo >>/run/transactions; exec $real "$@"');
    await node.ledger("gc", "--all");
    expect([await ruleset(node), node.read("/run/transactions"), await node.findings()]).toEqual([
      without(loaded, oldId),
      "\n",
      egress,
    ]);

    await node.must([node.binary, "undo", oldId, "--force"]);
    expect([await ruleset(node), await node.isSilent(80)]).toEqual([loaded, true]);

    await node.must([node.binary, "gc", "--id", oldId, "--force", "--all"]);
    expect((await node.json("undo", oldId)).notices).toMatchObject([{ code: "behind-live-pod" }]);
    expect([await ruleset(node), await answers(node)]).toEqual([expect.stringContaining(oldId), ["new", "new"]]);
  });

  test("an administrator's rule, and an owner with a rule that is not understood, are kept", async () => {
    const { node, old } = await twoPods();
    await node.kill(old);
    const foreign = [
      'tcp dport 9 dnat to 10.42.0.99:9 comment "admin"',
      `tcp dport 10 counter dnat to 10.42.0.2:80 comment "${oldId}"`,
    ];
    await node.must(["nft", "-f", "-"], {
      input: foreign.map((rule) => `add rule ip cni_hostport hostports ${rule}\n`).join(""),
    });
    const before = await ruleset(node);
    await node.ledger("gc");
    expect(await ruleset(node)).toBe(before);
  });
});

test("a dead pod's rules go with the one masquerade rule of masqAll, which matches any source", async () => {
  const node = await useNode();
  const id = newId();
  const table = "ip cni_hostport";
  const rules = [
    `add table ${table}; add chain ${table} hostports; add chain ${table} masquerading { type nat hook postrouting priority 100; }`,
    `add rule ${table} hostports tcp dport 81 dnat to 10.42.0.9:80 comment "${id}"`,
    `add rule ${table} masquerading ip saddr 0.0.0.0/0 ip daddr 10.42.0.9 masquerade comment "${id}"`,
  ];
  await node.must(["nft", "-f", "-"], { input: rules.join("\n") });
  const loaded = await ruleset(node);
  await node.must([node.binary, "gc"]);
  expect(await ruleset(node)).not.toContain(id);
  await node.must([node.binary, "undo", id]);
  expect(await ruleset(node)).toBe(loaded);
});

test("in portmap 1.6.2's layout, a pod passes an unsure rule for one host address, which stands in an earlier chain", async () => {
  const node = await useNode({ portmap: { backend: "nftables" } });
  const old = await node.sandbox("old");
  const successor = await node.sandbox("new");
  for (const pod of [old, successor]) await node.cni("ADD", pod, { only: ["bridge"] });
  await node.serve(successor);
  const dnat = ({ address, id }) => `tcp dport 80 dnat to ${address}:80 comment "${id}"`;
  const entry = "jump hostip_hostports; fib daddr type local jump hostports;";
  await node.must(["nft", "-f", "-"], {
    input: `table ip cni_hostport {
      chain hostip_hostports { ip daddr ${NODE_ADDRESS.ipv4} ${dnat(old)}; }
      chain hostports { ${dnat(successor)}; }
      chain prerouting { type nat hook prerouting priority dstnat; ${entry} }
    }`,
  });
  const before = await ruleset(node);

  expect([(await node.json("gc")).reordered.length, (await node.json("gc")).reordered.length]).toEqual([1, 0]);
  expect(await node.answer(80)).toBe("new");
  await node.must([node.binary, "undo", old.id]);
  expect(await ruleset(node)).toBe(before);
});
