import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { readCacheFiles, readResultCache } from "../../../src/cni/cache.ts";
import { useDirectory } from "../../support/fixture.ts";

test("a result file is parsed again only once it has changed", () => {
  const dir = useDirectory();
  const file = { kind: "cniCacheV1", containerId: "web", ifName: "eth0", networkName: "cbr0", config: "" };
  const write = (address) =>
    writeFileSync(join(dir, "cbr0-web-eth0"), JSON.stringify({ ...file, result: { ips: [{ address }] } }));
  write("10.42.0.2/24");
  const [first] = readResultCache([dir]);
  expect(first.cidrs).toEqual(["10.42.0.2/24"]);
  expect(readCacheFiles([dir])[0].cached).toBe(first);

  write("10.42.0.33/24");
  expect(readResultCache([dir])).toMatchObject([{ cidrs: ["10.42.0.33/24"] }]);
});
