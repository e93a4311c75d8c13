/** The nat chain that holds the DNAT rules of all containers. */
export const CHAIN = "DOCKER";

export const RUN_DIR = "/run/docker";
