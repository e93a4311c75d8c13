import { PassThrough, Readable } from "node:stream";
import { expect, onTestFinished, test, vi } from "vitest";
import { followDaemonSet } from "../../../src/daemon/daemon-set.ts";
import { Failure } from "../../../src/host/failure.ts";

const daemonSet = {
  metadata: { namespace: "kube-system", name: "ledger", uid: "1", generation: 1 },
  spec: { template: { spec: { containers: [] } } },
};

/** Its watches stay silent, as a connection does that has died without a word. */
function follow() {
  vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout", "performance"] });
  onTestFinished(() => void vi.useRealTimers());
  const server = { watches: 0, status: 200 };
  async function exchange({ path }, read) {
    if (server.status !== 200) throw new Failure(`http-${server.status}`, "no");
    const isWatch = path.includes("watch=true");
    server.watches += Number(isWatch);
    const list = JSON.stringify({ metadata: { resourceVersion: "1" }, items: [daemonSet] });
    return read(Object.assign(isWatch ? new PassThrough() : Readable.from([Buffer.from(list)]), { headers: {} }));
  }
  const call = async () => ({ metadata: { name: "n1" }, spec: {} });
  const followed = followDaemonSet({ exchange, call }, daemonSet.metadata, "n1");
  async function after(seconds) {
    await vi.advanceTimersByTimeAsync(seconds * 1000);
    return followed.state();
  }
  return { server, after };
}

test("a watch that has gone silent is opened again well within two minutes", async () => {
  const { server, after } = follow();
  await after(1);
  expect([await after(95), server.watches]).toEqual([{}, 2]);
});

test.for([
  [401, true],
  [403, true],
  [503, false],
])("a pod that gets %s for a minute is held back: %s", async ([status, isHeldBack]) => {
  const { server, after } = follow();
  await after(1);
  server.status = status;
  expect([await after(95), await after(30)]).toEqual([{}, {}]);
  expect(await after(31)).toEqual(isHeldBack ? { forcesReport: expect.stringContaining("no longer accepts") } : {});
  server.status = 200;
  expect(await after(21)).toEqual({});
});
