import { expect, test } from "vitest";
import { DEFAULT_SETTINGS, modeUnderWatch } from "../../../src/cni/settings.ts";
import { watchedMode } from "../../../src/store/store.ts";

const beat = { boot: "a", uptime: 1000, mode: "enforce" };

test.for([
  ["while its pod is replaced", beat, { boot: "a", uptime: 1119 }, "enforce"],
  ["once its pod has stayed away", beat, { boot: "a", uptime: 1121 }, "report"],
  ["while its watch reports", { ...beat, mode: "report" }, { boot: "a", uptime: 1001 }, "report"],
  ["in the first minutes after a boot", beat, { boot: "b", uptime: 299 }, "enforce"],
  ["when no pod has come after a boot", beat, { boot: "b", uptime: 1001 }, "report"],
  ["after a boot, if its pod had left before", undefined, { boot: "b", uptime: 10 }, "report"],
])("a DaemonSet's entry %s", ([, last, now, mode]) => {
  const modeOf = (requireWatch) =>
    modeUnderWatch({ ...DEFAULT_SETTINGS, requireWatch }, watchedMode({ last: { read: () => last } }, now)?.mode);
  expect([modeOf(true), modeOf(false)]).toEqual([mode, "enforce"]);
});
