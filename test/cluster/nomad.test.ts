import { expect, test } from "vitest";
import { useNode } from "../support/fixture.ts";
import { CONFLIST } from "../support/node.ts";
import { startNomad } from "../support/nomad.ts";

test("a Nomad node, which has no conflist, passes doctor, and is healed and repaired", async () => {
  const node = await useNode({ containers: true, installed: false });
  node.remove(CONFLIST);
  const nomad = await startNomad(node);
  const expectHealthy = async () => expect(await node.json("doctor")).toMatchObject({ findings: [], unchecked: [] });
  await expectHealthy();

  const old = await nomad.run("old", 8080);
  await node.untilAnswers(8080, "old");
  await expectHealthy();
  expect((await node.json("list")).owners).toMatchObject([{ id: old, verdict: "live", leases: [expect.any(String)] }]);
  expect(await node.ledger("install", "--network", "nomad")).toMatchObject({
    status: 1,
    stderr: expect.stringContaining("built into"),
  });

  // As after a DEL that failed, which Nomad passes over.
  const saved = await node.must(["iptables-save", "-t", "nat"]);
  await nomad.stop("old", old);
  await node.must(["iptables-restore"], { input: saved });
  await nomad.run("new", 8080);
  expect([await node.isSilent(8080), await node.findings()]).toEqual([true, expect.arrayContaining(["shadowed"])]);
  await node.must([node.binary, "gc", "--all"]);
  await node.untilAnswers(8080, "new");
  await expectHealthy();

  await node.must(["iptables", "-t", "nat", "-F", "CNI-HOSTPORT-DNAT"]);
  await node.must([node.binary, "repair"]);
  expect(await node.answer(8080)).toBe("new");
});
