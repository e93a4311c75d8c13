import { PassThrough, Readable } from "node:stream";
import { expect, onTestFinished, test, vi } from "vitest";
import { followDaemonSet } from "../../../src/daemon/daemon-set.ts";
import { Failure } from "../../../src/host/failure.ts";

const metadata = { namespace: "kube-system", name: "ledger", uid: "1", generation: 1, resourceVersion: "1" };
const daemonSetIn = (mode, generation) => ({
  metadata: { ...metadata, generation },
  spec: { template: { spec: { containers: [{ command: ["ledger", "watch"], args: [`--mode=${mode}`] }] } } },
});

/** A watch is silent until the test writes to it, as a connection is that has died without a word. */
function follow() {
  vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout", "performance"] });
  onTestFinished(() => void vi.useRealTimers());
  const objects = {
    daemonsets: daemonSetIn("enforce", 1),
    configmaps: { metadata },
    nodes: { metadata: { name: "n1" }, spec: {} },
  };
  const server = { objects, requests: [], watches: {}, status: 200 };
  async function exchange({ path }, read) {
    if (server.status !== 200) throw new Failure(`http-${server.status}`, "no");
    const [, plural] = /(\w+)\?/.exec(path);
    const isWatch = path.includes("watch=true");
    server.requests.push(`${isWatch ? "watch" : "list"} ${plural}`);
    const list = JSON.stringify({ metadata, items: [objects[plural]] });
    const body = isWatch ? (server.watches[plural] = new PassThrough()) : Readable.from([Buffer.from(list)]);
    return read(Object.assign(body, { headers: {} }));
  }
  const followed = followDaemonSet({ exchange }, metadata, "n1");
  /** Asks once a second, as the heartbeat does. */
  async function after(seconds) {
    let desired;
    for (let second = 0; second < seconds; second++) {
      await vi.advanceTimersByTimeAsync(1000);
      desired = await followed.desired();
    }
    return desired;
  }
  const count = (request) => server.requests.filter((each) => each === request).length;
  return { server, after, count };
}

const UNLABELLED = { label: "unset" };

test("a watch that has gone silent is opened again well within two minutes", async () => {
  const { after, count } = follow();
  expect([await after(96), count("watch nodes"), count("watch configmaps")]).toEqual([UNLABELLED, 2, 2]);
});

test("the DaemonSet is never watched, and at rest is read once in ten minutes", async () => {
  const { after, count } = follow();
  await after(1190);
  expect([count("watch daemonsets"), count("list daemonsets")]).toEqual([0, 2]);
});

test("after a change of the ConfigMap, the DaemonSet is read until it has changed too", async () => {
  const { server, after, count } = follow();
  await after(5);
  const object = { metadata: { ...metadata, resourceVersion: "2" } };
  server.watches.configmaps.write(`${JSON.stringify({ type: "MODIFIED", object })}\n`);
  expect(await after(3)).toEqual(UNLABELLED);
  server.objects.daemonsets = daemonSetIn("report", 2);
  expect(await after(3)).toEqual({ ...UNLABELLED, veto: expect.stringContaining("no longer enforces") });
  const reads = count("list daemonsets");
  await after(300);
  expect(count("list daemonsets")).toBe(reads);
});

test.for([
  [401, true],
  [403, true],
  [503, false],
])("a pod that gets %s for a minute is held back: %s", async ([status, isHeldBack]) => {
  const { server, after } = follow();
  await after(1);
  server.status = status;
  expect(await after(125)).toEqual(UNLABELLED);
  expect((await after(31)).unwanted).toEqual(isHeldBack ? expect.stringContaining("no longer accepts") : undefined);
  server.status = 200;
  expect(await after(21)).toEqual(UNLABELLED);
});
