// Field numbers are those of kubernetes/cri-api, where v1 and v1alpha2 agree on all that is used here.

import { BinaryWriter, WireType } from "@bufbuild/protobuf/wire";
import { fieldsOf } from "../host/protobuf.ts";
import { callGrpc, Unimplemented } from "./grpc.ts";
import type { RuntimeClient, Sandbox } from "./runtime.ts";

const STATES = [
  { state: "running", stateName: "READY" },
  { state: "stopped", stateName: "NOTREADY" },
] as const;
const NODE_NAMESPACE = 2n;

/** Safe inside ADD and DEL: listing takes no pod's lock. */
export const list: RuntimeClient["list"] = async (socket, signal) => ({
  sandboxes: decodeSandboxes(await call(socket, "ListPodSandbox", new Uint8Array(), signal)),
});

export function decodeSandboxes(reply: Uint8Array): Sandbox[] {
  return fieldsOf(reply)
    .messages(1)
    .map((item) => {
      const [id, metadata] = [item.text(1), item.message(2)];
      if (!id) throw new Error("a listed sandbox has no ID");
      // proto3 leaves out a zero, so a sandbox without a state is READY.
      const code = Number(item.number(3));
      const state = STATES[code] ?? { state: "changing", stateName: `state ${code}` };
      const pod = metadata.text(1) ? { name: metadata.text(1), namespace: metadata.text(3) || undefined } : undefined;
      return { id, ...state, pod, criSandbox: true, createdMs: Number(item.number(4) / 1_000_000n) };
    });
}

/** Never from inside a CNI call: cri-dockerd answers this under the lock that it holds during ADD and DEL. */
export async function sandboxNetwork(socket: string, id: string, signal: AbortSignal) {
  const request = new BinaryWriter().tag(1, WireType.LengthDelimited).string(id).finish();
  const status = fieldsOf(await call(socket, "PodSandboxStatus", request, signal)).message(1);
  const networkOption = status.message(6).message(1).message(2).number(1);
  return { onHostNetwork: networkOption === NODE_NAMESPACE, address: status.message(5).text(1) };
}

/** Never from inside a CNI call: containerd answers this by running the plugins' STATUS. */
export async function runtimeStatus(socket: string, signal: AbortSignal) {
  const verbose = new BinaryWriter().tag(1, WireType.Varint).bool(true).finish();
  const [version, status] = (
    await Promise.all([call(socket, "Version", new Uint8Array(), signal), call(socket, "Status", verbose, signal)])
  ).map((reply) => fieldsOf(reply));
  const network = status
    ?.message(1)
    .messages(1)
    .find((condition) => condition.text(1) === "NetworkReady");
  return {
    name: version?.text(2) ?? "",
    version: version?.text(3) ?? "",
    whyNotReady: network?.number(2) ? undefined : network?.text(4) || "it does not say why",
    info: new Map(status?.messages(2).map((pair) => [pair.text(1), pair.text(2)])),
  };
}

async function call(socket: string, method: string, request: Uint8Array, signal: AbortSignal): Promise<Buffer> {
  try {
    return await callGrpc(socket, `/runtime.v1.RuntimeService/${method}`, request, signal);
  } catch (error) {
    if (!(error instanceof Unimplemented)) throw error;
    return callGrpc(socket, `/runtime.v1alpha2.RuntimeService/${method}`, request, signal);
  }
}
