// What nerdctl does differently: its IDs, and the process that holds a container's ports.

import { expect, test } from "vitest";
import { useNode } from "../support/fixture.ts";
import { conflistWith, newId } from "../support/pods.ts";
import { eventually } from "../support/processes.ts";
import { sampleOf } from "../support/watch.ts";

test("commands take and print a container's ID as nerdctl shows it", async () => {
  const node = await useNode();
  const [old, web] = [newId(), newId()].map((id) => ({ id: `default-${id}`, shown: id.slice(0, 12) }));
  await node.deadPod("old", { id: old.id, ports: [80] });
  await node.startPod("web", { id: web.id, ports: [81] });
  const listed = (await node.ledger("list")).stdout;
  expect([listed.includes(` ${old.shown} `), listed.includes("default-")]).toEqual([true, false]);
  expect((await node.json("explain", web.shown)).owners.map(({ id }) => id)).toEqual([web.id]);
  expect((await node.ledger("gc", "--id", old.shown)).stdout).toContain(`ledger undo ${old.shown}`);
  await node.must([node.binary, "undo", old.shown]);
  expect((await node.ledger("log", "--id", old.shown)).stdout).toMatch(/add.*remove.*undo/s);
});

test("a port holder is no server, and is named once it has outlived its container", async () => {
  const node = await useNode();
  const id = newId();
  const web = await node.startPod("web", { id: `default-${id}`, ports: [80] });
  const file = `/run/nerdctl/default/${id}/port-reserver.pid`;
  node.write(file, "");
  // It hands its socket on at the first connection, and the pod's DNAT takes any but one over IPv6.
  node.start([
    "systemd-socket-activate",
    "--listen=80",
    "sh",
    "-c",
    `printf $$ >${file}; touch -d -1min ${file}; exec sleep infinity`,
  ]);
  await eventually("the holder runs", async () => {
    await node.run(["busybox", "nc", "-w1", "::1", "80", "-e", "true"]);
    return node.read(file);
  });
  expect(await node.json("doctor")).toMatchObject({ findings: [], notes: [] });

  await node.kill(web);
  await node.must([node.binary, "gc", "--all", "--grace-seconds=0"]);
  const { findings } = await node.json("doctor");
  expect(findings).toMatchObject([{ code: "leaked-port-holder", id: web.id, fix: `kill ${node.read(file)}` }]);
  await node.must(findings[0].fix.split(" "));
  await eventually("it is gone", async () => (await node.findings()).length === 0);
});

test("a pod on two networks, as under Multus, counts as one", async () => {
  const node = await useNode();
  const web = await node.startPod("web", { ports: [80] });
  const back = conflistWith({ name: "back", subnet: "10.44.0.0/24", bridge: { bridge: "cni1" } });
  back.plugins[0].ipam.routes = [];
  await node.cni("ADD", { ...web, ports: [] }, { conflist: back, ifname: "net1" });
  expect(sampleOf((await node.ledger("metrics")).stdout, 'ledger_owners{verdict="live"}')).toBe(1);
  await node.kill(web);
  expect((await node.ledger("gc", "--grace-seconds=0")).stdout).toContain("of 1 dead pod remain");
});
