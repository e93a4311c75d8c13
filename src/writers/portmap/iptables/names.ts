/** The chain that every hostPort packet passes. */
export const DNAT_CHAIN = "CNI-HOSTPORT-DNAT";
/** One container's chain for ipMasq, to which POSTROUTING jumps. */
export const IP_MASQ_CHAIN = /^CNI-([0-9a-f]{24})$/;
