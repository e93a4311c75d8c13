// The CRI calls that ledger makes, with just enough protobuf to read their replies.

import { BinaryWriter, WireType } from "@bufbuild/protobuf/wire";
import { hasCode } from "../host/failure.ts";
import { fieldsOf } from "../host/protobuf.ts";
import { callGrpc } from "./grpc.ts";
import type { RuntimeClient, Sandbox } from "./runtime.ts";

// The numbers of the fields that are read, by message, from kubernetes/cri-api. They are the same in v1 and v1alpha2.
const ListPodSandboxResponse = { items: 1 };
const PodSandbox = { id: 1, metadata: 2, state: 3, createdAt: 4 };
const PodSandboxMetadata = { name: 1, uid: 2, namespace: 3 };
const PodSandboxStatusRequest = { podSandboxId: 1 };
const PodSandboxStatusResponse = { status: 1 };
const PodSandboxStatus = { network: 5, linux: 6 };
const PodSandboxNetworkStatus = { ip: 1 };
const LinuxPodSandboxStatus = { namespaces: 1 };
const Namespace = { options: 2 };
const NamespaceOption = { network: 1 };
const VersionResponse = { runtimeName: 2, runtimeVersion: 3 };
const StatusRequest = { verbose: 1 };
const StatusResponse = { status: 1, info: 2 };
const RuntimeStatus = { conditions: 1 };
const RuntimeCondition = { type: 1, status: 2, message: 4 };
const MapEntry = { key: 1, value: 2 };

const STATES = [
  { state: "running", stateName: "READY" },
  { state: "stopped", stateName: "NOTREADY" },
] as const;
const NODE_NAMESPACE = 2n;

/** Safe inside ADD and DEL, because listing takes no pod's lock. */
export const list: RuntimeClient["list"] = async (socket, signal) => ({
  sandboxes: decodeSandboxes(await call(socket, "ListPodSandbox", new Uint8Array(), signal)),
});

export function decodeSandboxes(reply: Uint8Array): Sandbox[] {
  return fieldsOf(reply)
    .messages(ListPodSandboxResponse.items)
    .map((item) => {
      const id = item.text(PodSandbox.id);
      const metadata = item.message(PodSandbox.metadata);
      if (!id) throw new Error("a listed sandbox has no ID");
      // proto3 omits a zero value, so a sandbox without a state is READY.
      const code = Number(item.number(PodSandbox.state));
      const state = STATES[code] ?? { state: "changing", stateName: `state ${code}` };
      const textOf = (field: keyof typeof PodSandboxMetadata) => metadata.text(PodSandboxMetadata[field]) || undefined;
      const name = textOf("name");
      const pod = name ? { name, namespace: textOf("namespace"), uid: textOf("uid") } : undefined;
      return { id, ...state, pod, criSandbox: true, createdMs: Number(item.number(PodSandbox.createdAt) / 1_000_000n) };
    });
}

/** Never call this during a CNI call: cri-dockerd answers it under the lock that it holds during ADD and DEL. */
export async function sandboxNetwork(socket: string, id: string, signal: AbortSignal) {
  const request = new BinaryWriter()
    .tag(PodSandboxStatusRequest.podSandboxId, WireType.LengthDelimited)
    .string(id)
    .finish();
  const status = fieldsOf(await call(socket, "PodSandboxStatus", request, signal)).message(
    PodSandboxStatusResponse.status,
  );
  const networkOption = status
    .message(PodSandboxStatus.linux)
    .message(LinuxPodSandboxStatus.namespaces)
    .message(Namespace.options)
    .number(NamespaceOption.network);
  return {
    onHostNetwork: networkOption === NODE_NAMESPACE,
    address: status.message(PodSandboxStatus.network).text(PodSandboxNetworkStatus.ip),
  };
}

/** Never call this during a CNI call: containerd answers it by running the plugins' STATUS. */
export async function runtimeStatus(socket: string, signal: AbortSignal) {
  const verbose = new BinaryWriter().tag(StatusRequest.verbose, WireType.Varint).bool(true).finish();
  const [version, status] = (
    await Promise.all([call(socket, "Version", new Uint8Array(), signal), call(socket, "Status", verbose, signal)])
  ).map((reply) => fieldsOf(reply));
  const network = status
    ?.message(StatusResponse.status)
    .messages(RuntimeStatus.conditions)
    .find((condition) => condition.text(RuntimeCondition.type) === "NetworkReady");
  return {
    name: version?.text(VersionResponse.runtimeName) ?? "",
    version: version?.text(VersionResponse.runtimeVersion) ?? "",
    whyNotReady: network?.number(RuntimeCondition.status)
      ? undefined
      : network?.text(RuntimeCondition.message) || "it does not say why",
    info: new Map(
      status?.messages(StatusResponse.info).map((pair) => [pair.text(MapEntry.key), pair.text(MapEntry.value)]),
    ),
  };
}

/** Tries CRI v1, and then v1alpha2 if the runtime does not implement v1. */
async function call(socket: string, method: string, request: Uint8Array, signal: AbortSignal): Promise<Buffer> {
  try {
    return await callGrpc(socket, `/runtime.v1.RuntimeService/${method}`, request, signal);
  } catch (error) {
    if (!hasCode(error, "unimplemented")) throw error;
    return callGrpc(socket, `/runtime.v1alpha2.RuntimeService/${method}`, request, signal);
  }
}
