import { expect, test } from "vitest";
import { dnatChainName, instanceFingerprint } from "../../../src/cni/rule-names.ts";

test("the chain name is that of the node that had the outage", () => {
  expect(dnatChainName("cbr0", "e96c642e169acf789be84e8fbcd0e5c3da1a53c8e8a459227c06bdf423deb482")).toBe(
    "CNI-DN-ff3905f57536228de6b29",
  );
});

test("ipMasq's nftables hash is the one that bridge 1.6.2 wrote", () => {
  const id = "aaaaaaaafe9906425b999da4896e9959406af62efe560ca56703b8f8288adaee";
  expect(instanceFingerprint("cbr0", id, "eth0")).toBe("cb6e746fae1a4d6c-6153627aacf8072f");
});
