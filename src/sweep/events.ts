import { dnatChainName } from "../firewall/fingerprints.ts";
import type { AttachmentRecord, JournalEvent } from "../store/formats.ts";

type Attachment = Pick<AttachmentRecord, "id" | "ifname" | "network" | "pod" | "addresses" | "ports" | "netns">;

export function attachmentEvent(event: "add" | "del" | "adopt", attachment: Attachment): JournalEvent {
  const { id, ifname, network, pod, addresses, ports, netns } = attachment;
  return { event, id, ifname, network, pod, addresses, ports, netns: netns.path, chain: dnatChainName(network, id) };
}
