import { describe, test } from "vitest";
import { kubernetes } from "../support/bystander/cluster.ts";
import { playBystander } from "../support/bystander/play.ts";
import { podmanWith } from "../support/bystander/podman.ts";
import { LONG, sized } from "../support/sizes.ts";

describe("beside watch and gc, no operation fails and each running container answers", LONG, () => {
  test("on podman with netavark's nftables driver", () =>
    playBystander(podmanWith({ build: "conda-forge", driver: "nftables" }), { quick: 24, lanes: 4 }));
  test("on Kubernetes", () => playBystander(kubernetes, { quick: 16, lanes: sized(5, 10) }));
});
