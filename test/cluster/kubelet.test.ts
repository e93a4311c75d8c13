import { expect, test } from "vitest";
import { startContainerd } from "../support/containerd.ts";
import { useNode } from "../support/fixture.ts";
import { startKubelet } from "../support/kubelet.ts";
import { conflistWith } from "../support/pods.ts";
import { eventually } from "../support/processes.ts";

test("a static pod is replaced after its network was renamed, and survives a restart", async () => {
  const node = await useNode({ containers: true });
  const containerd = await startContainerd(node);
  const kubelet = startKubelet(node);
  kubelet.applyWeb("old", 80);
  await node.untilAnswers(80, "old");
  const [old] = await containerd.list();

  node.setConflist(conflistWith({ name: "renamed", subnet: "10.43.0.0/24", bridge: { bridge: "cni1" } }));
  kubelet.delete("old");
  await eventually("the old pod has had its DEL", () => node.journal().some(({ event }) => event === "del"), 60);
  kubelet.applyWeb("new", 80);
  await node.untilAnswers(80, "new");
  expect(
    node
      .journal()
      .filter(({ id }) => id === old.id)
      .slice(0, 3),
  ).toMatchObject([
    { event: "add", network: "cbr0" },
    { event: "del", network: "renamed" },
    { event: "remove", network: "cbr0" },
  ]);

  const stopProbing = node.keepProbing({ 80: "new" });
  const loop = node.loop("gc");
  await kubelet.restart();
  await eventually("the kubelet is back", () => kubelet.log().includes("Started kubelet"));
  await loop.stop();
  expect((await stopProbing()).failures).toEqual([]);
});
