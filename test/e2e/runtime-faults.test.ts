// Real daemons cannot be made to fail on demand, so these faults come from servers of our own.
import { createServer as createHttpServer } from "node:http";
import { describe, expect, test } from "vitest";
import { useNode } from "../support/fixture.ts";
import { frame, protobuf } from "../support/grpc.ts";
import { newId } from "../support/pods.ts";
import { grpc, listen } from "../support/servers.ts";

const docker = (version, list) =>
  createHttpServer((request, response) => {
    if (request.url === "/_ping") response.writeHead(200, { "api-version": version }).end("OK");
    else if (request.url === `/v${version}/containers/json?all=1`) list(response);
    else response.writeHead(400).end("client version is not supported");
  });

/** A CRI sandbox with no process, which a runtime that lists nothing would condemn. */
async function unsettled(node) {
  const pod = await node.sandbox("idle", { ports: [80] });
  await node.cni("ADD", pod);
  return pod;
}

const CRI = "/run/crio/crio.sock";
const DOCKER = "/run/docker.sock";
const someone = protobuf({ 1: { 1: "someone-else" } });

describe.each(["bun", "pkg"])("the %s binary", (binary) => {
  test.each([
    [
      "a daemon that is starting",
      CRI,
      () => grpc(() => ({ status: 2, message: "server is not initialized yet" })),
      "not initialized",
    ],
    ["a reply without a message", CRI, () => grpc(() => ({})), "truncated"],
    ["a frame that is cut short", CRI, () => grpc(() => ({ body: frame(someone).subarray(0, 9) })), "truncated"],
    ["a message that is cut short", CRI, () => grpc(() => ({ body: frame(someone.subarray(0, 6)) })), "EOF"],
    ["a reply without a status", CRI, () => grpc(() => ({ status: null, body: frame(someone) })), "without a status"],
    ["an HTTP error", DOCKER, () => docker("1.41", (response) => response.writeHead(500).end("[]")), "HTTP 500"],
    ["a list that is null", DOCKER, () => docker("1.41", (response) => response.end("null")), "array"],
    [
      "a body that is cut short",
      DOCKER,
      () =>
        docker("1.41", (response) =>
          response.writeHead(200, { "content-length": 99 }).write("[]", () => response.destroy()),
        ),
      "truncated",
    ],
  ])("takes %s for unknown, and names it", async (_, socket, server, complaint) => {
    const node = await useNode({ binary });
    const pod = await unsettled(node);
    await listen(node, socket, server());
    const { status, stderr } = await node.ledger("gc", "--grace-seconds", "0");
    expect([status, await node.hasRules(pod)]).toEqual([1, true]);
    expect(stderr).toMatch(new RegExp(`at ${socket} could not be asked: .*${complaint}`));
  });

  test("falls back to v1alpha2", async () => {
    const node = await useNode({ binary });
    const pod = await unsettled(node);
    const listed = { body: frame(protobuf({ 1: { 1: pod.id, 3: 1 } })) };
    await listen(
      node,
      CRI,
      grpc((url) => (url.includes("v1alpha2") ? listed : { status: 12 })),
    );
    expect((await node.json("gc")).removed).toMatchObject([{ reason: "CRI-O lists it as NOTREADY" }]);
  });

  test.each(["1.41", "1.54"])("speaks Docker API %s on a socket of any name", async (version) => {
    const node = await useNode({ binary });
    const pod = await unsettled(node);
    let State = "restarting";
    await listen(
      node,
      "/run/engine",
      docker(version, (response) => response.end(JSON.stringify([{ Id: pod.id, State }]))),
    );
    expect(await node.verdictOf(pod, "--runtime-endpoint", "unix:///run/engine", "--grace-seconds", "0")).toBe(
      "unsure",
    );
    State = "exited";
    expect(await node.verdictOf(pod, "--runtime-endpoint", "unix:///run/engine")).toBe("stale");
  });
});

test("silence condemns no running pod, and an idle sandbox only if that runtime has listed it and all have answered", async () => {
  const node = await useNode();
  const web = await node.startPod("web", { ports: ["81:80"] });
  const idle = await unsettled(node);
  const verdicts = async () => [
    await node.verdictOf(web, "--grace-seconds", "0"),
    await node.verdictOf(idle, "--grace-seconds", "0"),
  ];
  let dockerStatus = 200;
  let listed = [];
  await listen(
    node,
    DOCKER,
    docker("1.41", (response) => response.writeHead(dockerStatus).end("[]")),
  );
  await listen(
    node,
    CRI,
    grpc(() => ({ body: frame(protobuf({ 1: listed.map(({ id }) => ({ 1: id })) })) })),
  );
  expect(await verdicts()).toEqual(["live", "unsure"]);

  listed = [web, idle];
  await node.must([node.binary, "gc"]);
  [dockerStatus, listed] = [503, []];
  expect(await verdicts()).toEqual(["live", "unsure"]);
  dockerStatus = 200;
  expect(await verdicts()).toEqual(["live", "stale"]);
  await node.ledger("gc");
  expect([await node.hasRules(idle), await node.answer(81)]).toEqual([false, "web"]);
});

test("a plugin call asks only when local evidence leaves an owner unsettled, and then once, for the list", async () => {
  const node = await useNode();
  const asked = [];
  let stopped = "nobody";
  await listen(
    node,
    CRI,
    grpc((url) => asked.push(url) && { body: frame(protobuf({ 1: { 1: stopped, 3: 1 } })) }),
  );
  await node.deadPod("dead", { ports: [80] });
  await node.cni("DEL", await node.startPod("web", { ports: [80], idle: true }));
  expect(asked).toEqual([]);

  const pod = await unsettled(node);
  stopped = pod.id;
  await node.cni("DEL", { id: newId(), netns: "", ports: [] }, { only: ["ledger"] });
  expect([asked, await node.hasRules(pod)]).toEqual([["/runtime.v1.RuntimeService/ListPodSandbox"], false]);
});

test("doctor finds a CRI sandbox that is off the host network and unknown to CNI", async () => {
  const node = await useNode();
  let network = 2;
  const status = () => ({ 1: { 5: { 1: "172.17.0.2" }, 6: { 1: { 2: { 1: network } } } } });
  await listen(
    node,
    CRI,
    grpc((url) => ({ body: frame(protobuf(url.endsWith("Status") ? status() : { 1: { 1: "stray" } })) })),
  );
  expect(await node.findings()).toEqual([]);
  network = 0;
  expect((await node.json("doctor")).findings).toMatchObject([{ code: "bypassed-cni", id: "stray" }]);
});
