import { expect, test } from "vitest";
import { checkConntrack } from "../../../src/doctor/checks/conntrack.ts";

const withEntries = (count) => ({ state: "read", value: { count, limit: 1000 } });

test.for([
  [withEntries(899), []],
  [withEntries(900), [{ note: "conntrack-filling" }]],
  [withEntries(995), [{ code: "conntrack-full", fix: expect.stringContaining("nf_conntrack_max=2000") }]],
  [{ state: "read", value: undefined }, []],
  [{ state: "skipped" }, []],
  [{ state: "failed", why: "EACCES" }, [{ unchecked: "conntrack: EACCES" }]],
])("the reading %j gives %j", ([conntrackTable, results]) =>
  expect(checkConntrack({ conntrackTable }, "conntrack")).toMatchObject(results),
);
