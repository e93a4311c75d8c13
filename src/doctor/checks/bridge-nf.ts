import { familyOf } from "../../cni/address.ts";
import { bridgeSysctlOf } from "../../netns/netns.ts";
import { describeProbe, describeStep } from "../../trace/describe.ts";
import { needing } from "../check.ts";

/** A bridge may pass netfilter by where the pods are masqueraded, so the sysctl alone is no finding. */
export const checkBridgeNetfilter = needing(["bridgedServices"], (_, { bridgedServices }) =>
  bridgedServices.flatMap(({ probe, results }) => {
    const sysctl = bridgeSysctlOf(familyOf(probe.address));
    const fix = `sysctl -w ${sysctl}=1`;
    const [first] = results;
    if (!first || !results.every(({ steps }) => steps.at(-1)?.fix === fix)) return [];
    return {
      code: "bridge-nf-off",
      message: `pods on ${probe.link} get no answer from a Service whose endpoint is on that bridge too, since ${sysctl} is off`,
      evidence: [`a connection to ${describeProbe(probe)}`, ...first.steps.map(describeStep)],
      fix: `modprobe br_netfilter; ${fix}`,
    };
  }),
);
