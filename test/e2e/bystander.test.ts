// test/cluster has the same on the runtimes that come from conda-forge.

import { describe, test } from "vitest";
import { containerdWithIpMasq } from "../support/bystander/containerd.ts";
import { dockerOf } from "../support/bystander/docker.ts";
import { playBystander } from "../support/bystander/play.ts";
import { podmanWith } from "../support/bystander/podman.ts";
import { LONG, sized } from "../support/sizes.ts";

describe("beside watch and gc, no operation fails and each running container answers", LONG, () => {
  test("on containerd", () => playBystander(containerdWithIpMasq, { quick: 24, lanes: 4 }));
  test("on podman with netavark's iptables driver", () =>
    playBystander(podmanWith({ driver: "iptables" }), { quick: 24, lanes: 4 }));
  for (const version of sized(["28"], ["20.10", "28"]))
    test(`on Docker ${version}`, () => playBystander(dockerOf(version), { quick: 24, lanes: 4 }));
  test("on podman with CNI", () => playBystander(podmanWith({}), { quick: 24, lanes: 4 }));
});
