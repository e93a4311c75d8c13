import { expect, test } from "vitest";
import { useNode } from "../support/fixture.ts";

test("a whole conflist runs through libcni", async () => {
  const node = await useNode();
  const env = {
    CNI_PATH: "/opt/cni/bin",
    CAP_ARGS: '{"portMappings":[{"hostPort":80,"containerPort":80,"protocol":"tcp"}]}',
  };
  const cnitool = (verb, pod) => node.must(["cnitool", verb, "cbr0", pod.netns], { env });
  const old = await node.sandbox("old");
  const successor = await node.sandbox("new");
  old.link = JSON.parse(await cnitool("add", old)).interfaces[1].name;
  await node.kill(old);
  expect(await node.rules()).toContain("10.42.0.2:80");

  await cnitool("add", successor);
  await node.serve(successor);
  expect(await node.answer(80)).toBe("new");
  await cnitool("del", successor);
  expect(await node.rules()).not.toContain("CNI-DN-");
  expect(node.journal().map(({ event }) => event)).toEqual(["add", "add", "remove", "del", "remove"]);
});
