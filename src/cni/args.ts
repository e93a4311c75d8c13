export interface Pod {
  name: string;
  namespace?: string;
}

export interface Workload {
  pod?: Pod;
  /** It is a Kubernetes pod's sandbox. */
  criSandbox: boolean;
}

const LONGEST_NAME = 253;

/** `CNI_ARGS` is `K=V;K=V`. It only labels a pod, so a malformed pair is passed over. */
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
    pod: name ? { name, namespace } : undefined,
    criSandbox: lookUp("K8S_POD_INFRA_CONTAINER_ID") !== undefined,
  };
}

export const describePod = (pod: Pod): string => (pod.namespace ? `${pod.namespace}/${pod.name}` : pod.name);
