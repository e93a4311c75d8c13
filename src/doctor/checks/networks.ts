// Pods that are on the wrong network, or on no CNI network.

import { isMultus } from "../../cni/conflist.ts";
import type { Chain } from "../../config/chains.ts";
import { isFromFuture } from "../../host/boot-stamp.ts";
import { advice, RECREATE_POD } from "../../host/fix.ts";
import { describeRuntime, type Sandbox } from "../../runtimes/runtime.ts";
import { untracedSandboxes } from "../../verdict/cni-use.ts";
import { subjectOf } from "../../verdict/removal.ts";
import type { Survey } from "../../verdict/survey.ts";
import { describeChain } from "../advice.ts";
import { type Finding, needing, withReading } from "../findings.ts";

/** The sample files that the packages and guides of CRI-O, containerd, podman and nerdctl put in the conf directory. */
const SAMPLE_FILE = /(crio-bridge|crio-ipv4-bridge|containerd-net|podman|nerdctl-bridge)[^/]*$/;

export const checkNetworks = needing(
  ["config", "plugins"],
  ({ facts, judgements }, { config: { chains, runtimes }, plugins }) => {
    const active = chains.filter(({ isActive }) => isActive);
    const [first] = active;
    // Multus may read the cluster's network from the API, which ledger does not check.
    if (!first || (first.plugins.some(isMultus) && active.length === 1)) return [];
    const [absent] = plugins.flatMap(({ chain, absent }) => (chain.path === first.path ? absent : []));
    const next = chains.find(({ kind, path }) => kind === "conflist" && path > first.path);
    const skippingRuntime = runtimes.find(({ cni }) => cni?.skipsBrokenChains);
    if (absent && next && skippingRuntime)
      return [
        {
          code: "wrong-network",
          network: first.name,
          message: `new pods do not go on ${first.name}, since ${skippingRuntime.runtime} passes over a network that lacks a plugin`,
          evidence: [`${first.path} needs ${absent}`, `the next file is ${next.path}`],
          ...advice(`bring ${absent} back, then delete the pods that are not on ${first.name}`),
        },
      ];
    const loaded = runtimes.flatMap(({ cni }) => cni?.chains ?? []);
    const names = [...active, ...loaded].map(({ name }) => name);

    const livePods = judgements.filter(
      ({ verdict, owner }) =>
        verdict === "live" &&
        [...owner.records.filter(facts.isActive), ...owner.cached].some(
          ({ criSandbox, ifname }) => criSandbox && ifname === "eth0",
        ),
    );
    const strays = livePods
      .filter(({ owner }) => !names.includes(owner.network ?? ""))
      .map(
        ({ owner }): Finding => ({
          code: "wrong-network",
          ...subjectOf(owner),
          message: `a pod is on the network ${owner.network}, while new pods go on ${first.name}`,
          evidence: [describeChain(first)],
          ...RECREATE_POD,
        }),
      );

    const isSample = ({ path }: Chain) => SAMPLE_FILE.test(path);
    const clusterChain = chains.find(
      (chain) => chain.kind === "conflist" && !isSample(chain) && chain.plugins.some(({ type }) => type !== "loopback"),
    );
    const runsKubernetes = livePods.length > 0 || runtimes.some(({ runsPods }) => runsPods);
    const isConfiguredDefault = runtimes.some(({ cni }) => cni?.defaultNetwork === first.name);
    if (!isSample(first) || isConfiguredDefault || !clusterChain || !runsKubernetes) return strays;
    // The sample network is the fault, so do not report the pods that are on the cluster's network.
    return [
      {
        code: "wrong-network",
        network: first.name,
        message: `new pods go on ${first.name}, a runtime's sample network, and not on ${clusterChain.name}`,
        evidence: [`${first.path} sorts ahead of ${clusterChain.path}`],
        ...advice(`move ${first.path} away, then delete the pods that are on ${first.name}`),
      },
      ...strays.filter(({ network }) => network !== clusterChain.name),
    ];
  },
);

export const checkBypassedCni = needing(["sandboxNetworks"], (survey, { sandboxNetworks }) =>
  untracedSandboxes(survey).flatMap(({ runtime, sandbox }) => {
    const finding = (how: string): Finding => ({
      code: "bypassed-cni",
      id: sandbox.id,
      pod: sandbox.pod,
      message: "a running pod got no address from CNI",
      evidence: [`${describeRuntime(runtime)} ${how}`, "it has no record, cached result, lease or rule"],
      ...advice("restore the CNI options of the kubelet or its runtime, then delete the pod"),
    });
    if (runtime.protocol === "Docker")
      return bypassesCni(sandbox, survey) ? finding(`runs it in network mode ${sandbox.networkMode}`) : [];
    return withReading("bypassed-cni", sandboxNetworks[sandbox.id], ({ onHostNetwork, address }) =>
      onHostNetwork ? [] : [finding(`gives it ${address || "no address"}, off the host network`)],
    );
  }),
);

function bypassesCni({ networkMode, createdMs = 0 }: Sandbox, { facts: { now, evidence } }: Survey): boolean {
  if (networkMode === undefined || networkMode === "host" || networkMode.startsWith("container:")) return false;
  // The pause container starts without a network, and its ADD follows. It may have been created after the survey began.
  const ageMs = Math.max(0, Date.parse(now.time) - createdMs);
  return networkMode !== "none" || ageMs >= evidence.graceSeconds * 1000 || isFromFuture(createdMs, now);
}
