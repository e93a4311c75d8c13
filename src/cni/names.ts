// The names by which CNI knows a container, a network, an interface and a pod.

import * as z from "zod/mini";
import { once } from "../host/collections.ts";
import { type Infer, maybeText } from "../host/schema.ts";
import { shortId } from "../host/text.ts";

const NAME = /^[a-zA-Z0-9][a-zA-Z0-9_.-]*$/;
export const NAME_RULE = "must start with a letter or digit, and hold only letters, digits, '_', '.' and '-'";

/** Container IDs and network names share one alphabet, and neither has a length limit. */
export const isName = (text: string): boolean => NAME.test(text);
export const nameSchema = once(() => z.string().check(z.regex(NAME, NAME_RULE)));

export function isInterfaceName(text: string): boolean {
  return /^[^\s/:]+$/.test(text) && Buffer.byteLength(text) <= 15 && text !== "." && text !== "..";
}

export const podSchema = () => z.object({ name: z.string(), namespace: maybeText(), uid: maybeText() });
export type Pod = Infer<typeof podSchema>;

export const workloadSchema = () =>
  z.object({
    pod: z.optional(podSchema()),
    /** The container is a Kubernetes pod's sandbox. */
    criSandbox: z.boolean(),
  });
export type Workload = Infer<typeof workloadSchema>;

const LONGEST_NAME = 253;

/** `CNI_ARGS` is `K=V;K=V`. It only labels a pod, so a malformed pair is skipped. */
export function parseArgs(text: string): Workload {
  const pairs = text.split(";").map((pair) => /^([^=]+)=(.*)$/s.exec(pair)?.slice(1) ?? []);
  return workloadOf(pairs);
}

export function workloadOf(pairs: string[][]): Workload {
  const lookUp = (wanted: string) =>
    pairs.findLast(([key]) => key === wanted)?.[1]?.slice(0, LONGEST_NAME) || undefined;
  const name = lookUp("K8S_POD_NAME") ?? lookUp("NOMAD_JOB_ID") ?? lookUp("NERDCTL_CNI_DHCP_HOSTNAME");
  const namespace = lookUp("K8S_POD_NAMESPACE") ?? lookUp("NOMAD_NAMESPACE");
  return {
    pod: name ? { name, namespace, uid: lookUp("K8S_POD_UID") } : undefined,
    criSandbox: lookUp("K8S_POD_INFRA_CONTAINER_ID") !== undefined,
  };
}

export const describePod = (pod: Pod): string => (pod.namespace ? `${pod.namespace}/${pod.name}` : pod.name);

/** A container's pod, or else its short ID. Empty if neither is known. */
export const describeContainer = ({ id = "", pod }: { id?: string; pod?: Pod }): string =>
  pod ? describePod(pod) : shortId(id);

export const containerNameSchema = () => z.object({ id: z.string(), pod: podSchema() });
export type ContainerName = Infer<typeof containerNameSchema>;
