/** The chain that every hostPort packet passes. */
export const DNAT_CHAIN = "CNI-HOSTPORT-DNAT";
