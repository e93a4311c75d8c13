import type { JournalEvent } from "../store/formats.ts";
import type { AttachmentRecord } from "../store/record.ts";
import { dnatChainName } from "../writers/portmap/fingerprints.ts";

type Described = Pick<AttachmentRecord, "id" | "ifname" | "network" | "pod" | "addresses" | "ports" | "netns">;

export function attachmentEvent(event: "add" | "del" | "adopt", attachment: Described): JournalEvent {
  const { id, ifname, network, pod, addresses, ports, netns } = attachment;
  return { event, id, ifname, network, pod, addresses, ports, netns: netns.path, chain: dnatChainName(network, id) };
}
