import { expect, test } from "vitest";
import { summarizeResult, wireResult } from "../../../src/cni/attachment.ts";

const eth0 = { name: "eth0", sandbox: "/run/netns/a" };
const summarize = (result) => summarizeResult(wireResult.parse(result), "eth0");

test.each([
  ["bridge", [{ name: "cni0" }, { name: "veth1" }, eth0], "veth1"],
  ["bridge and bandwidth", [{ name: "cni0" }, { name: "veth1" }, eth0, { name: "bwp1" }], "veth1"],
  ["ptp", [{ name: "veth1" }, eth0], "veth1"],
  ["Calico", [{ name: "cali1" }], "cali1"],
  ["macvlan", [eth0], undefined],
  ["a plugin that names only the pod's side, without its sandbox", [{ name: "eth0" }], undefined],
  ["no interfaces", null, undefined],
])("the host link of %s", (_, interfaces, hostLink) => {
  expect(summarize({ interfaces }).hostLink).toBe(hostLink);
});

test("addresses are canonical, and another interface's are left out", () => {
  const ips = [
    { address: "10.0.0.1/24", interface: 0 },
    { address: "FD00:0:0::02/64", interface: 1 },
    { address: "10.0.0.2/24" },
    { address: "junk" },
  ];
  expect(summarize({ interfaces: [{ name: "cni0" }, eth0], ips }).cidrs).toEqual(["fd00::2/64", "10.0.0.2/24"]);
});
