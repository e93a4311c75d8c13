// What a failure of the bystander test prints.

import { DATA_DIR } from "../node.ts";
import { SEED } from "../sizes.ts";
import { NFT_DELETIONS } from "./firewall.ts";

const RECENT_EVENTS = 100;
const LISTINGS = [
  ["iptables-save", "-t", "nat"],
  ["tail", "-20", NFT_DELETIONS],
  ["ip", "neighbour"],
  ["conntrack", "-L", "-p", "tcp", "--state", "SYN_SENT"],
];

export const describeStep = ({ number, operation, container, history }) =>
  `operation ${number}, ${operation} of ${container.name} (${container.ports.join(" ")}; ${history.join(", ")})`;

const describeEvent = ({ time, trigger, event, network, id, pod, addresses, code, reason }) =>
  [time, trigger, event, network, id?.slice(0, 12), pod?.name, addresses, code, reason].filter(Boolean).join(" ");

export async function describeFailure(node, what, error) {
  const events = node.exists(`${DATA_DIR}/journal.jsonl`) ? node.journal().slice(-RECENT_EVENTS) : [];
  const listings = await Promise.all(LISTINGS.map((command) => node.run(command)));
  const headline = `seed ${SEED}, ${what}: ${error.message.trim()}`;
  // Also at the end, since a CI log may keep only its last lines.
  return [
    headline,
    `The journal at ${new Date().toISOString()}:`,
    ...events.map(describeEvent),
    ...listings.map(({ stdout }) => stdout),
    headline,
  ].join("\n");
}
