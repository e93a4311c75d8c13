import { expect, test } from "vitest";
import { ledgerFault } from "../../../src/cni/plugins.ts";
import { deadlineIn } from "../../../src/host/clock.ts";
import { Failure } from "../../../src/host/failure.ts";
import { programsOn } from "../../../src/host/programs.ts";

const faultWhen = (error, leftMs) =>
  ledgerFault({ ...programsOn([], deadlineIn(leftMs)), run: () => Promise.reject(error) }, process.execPath);

test.for([
  ["our time is up", new Failure("out-of-time", "no time was left"), 0],
  ["it was given only a moment", new Failure("out-of-time", "it timed out"), 1000],
  ["we cannot start another process", Object.assign(new Error("spawn EAGAIN"), { code: "EAGAIN" }), 120_000],
])("a plugin is not blamed when %s", async ([, error, leftMs]) => {
  await expect(faultWhen(error, leftMs)).rejects.toBe(error);
});

test.for([
  ["it had its time and hung", new Failure("out-of-time", "it timed out"), 120_000],
  ["it is no program", Object.assign(new Error("spawn ENOEXEC"), { code: "ENOEXEC" }), 1000],
])("a plugin is at fault when %s", async ([, error, leftMs]) => {
  expect(await faultWhen(error, leftMs)).toBe(error.message);
});
