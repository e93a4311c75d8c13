// What awaits a connection in the pod. A mesh may redirect it and a VM has sockets of its own, so this is told, and is no verdict.

import { familyOf, isRoutable } from "../cni/address.ts";
import { indexBy } from "../host/collections.ts";
import type { Inside } from "../netns/listeners.ts";
import type { Target } from "./path.ts";

/** Tells what is amiss for a port of this pod, in words that follow the pod's name. Undefined if nothing is seen to be. */
export function amissInside({ listeners, forwardsIpv4 }: Inside): (target: Target) => string | undefined {
  const listenersOn = indexBy(listeners, ({ hostPort }) => [hostPort]);
  return ({ judgement, forward }) => {
    const { protocol, containerPort, address } = forward;
    // k3s's load balancer has no server. It passes connections on to the Service.
    if (judgement.owner.pod?.name.startsWith("svclb-"))
      return familyOf(address) === "ipv4" && !forwardsIpv4 ? "which does not forward: its ip_forward is 0" : undefined;
    if (protocol === "sctp") return undefined;
    const bound = listenersOn(containerPort)
      .filter((each) => each.protocol === protocol)
      .map(({ hostIP }) => hostIP);
    if (bound.length === 0) return `where no socket listens on port ${containerPort}`;
    const isOpen = bound.some((hostIP) => !hostIP || isRoutable(hostIP));
    return isOpen ? undefined : `whose server listens on port ${containerPort} only at ${bound.join(" and ")}`;
  };
}
