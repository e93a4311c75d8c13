// Which live pods lack rules, and whether `repair` may write them. Writing needs a proof as much as removing does.

import * as z from "zod/mini";
import { cidrSchema, FAMILIES, familyOf, withoutPrefix } from "../cni/address.ts";
import { type Conflist, servesHostPorts } from "../cni/conflist.ts";
import { describeForward, expectedForwards, forwardsMissing } from "../cni/ports.ts";
import { fingerprintOf } from "../cni/rule-names.ts";
import { indexBy } from "../host/collections.ts";
import type { Infer } from "../host/schema.ts";
import { abridge } from "../host/text.ts";
import { type AttachmentRecord, addressesOf, type RecordFile } from "../store/record.ts";
import type { LostRules } from "../writers/port-writer.ts";
import { describeTable, failureIn, type RuleReading, reachableForwards, whyUnclear } from "../writers/rules.ts";
import { ruleReadingSchema } from "../writers/saved-rules.ts";
import { isByPlugin } from "../writers/writers.ts";
import { unread } from "./evidence.ts";
import { type Facts, identityVerified } from "./facts.ts";
import { holdsAddress } from "./indexes.ts";
import type { Judgement } from "./judge.ts";
import { because, type Reason } from "./reason.ts";
import { adoptions } from "./records.ts";
import type { Survey } from "./survey.ts";
import { isBeingAdded } from "./witnesses/process.ts";

/** A recorded attachment that is proven to be there, with a process. */
export interface LiveAttachment extends Pick<LostRules, "record" | "cached" | "ipMasq" | "unforwarded"> {
  judgement: Judgement;
  /** Why its rules must not be written. */
  blockedBy?: Reason;
}

export interface MissingRules extends LiveAttachment, LostRules {}

/** What is read beside the survey. */
export const repairReadingsSchema = () =>
  z.object({
    /** By `attachmentKey`. */
    ipMasq: z.record(z.string(), z.enum(["iptables", "nftables"])),
    unforwarded: z.array(cidrSchema()),
    /** The survey read the rules first, so a pod that was born during it seems to have none. Read only if one does. */
    laterRules: z.optional(ruleReadingSchema()),
  });
export type RepairReadings = Infer<typeof repairReadingsSchema>;

export const attachmentKey = ({ record: { id, ifname } }: LiveAttachment): string => `${id} ${ifname}`;

export function missingRulesOf(survey: Survey, attachments: LiveAttachment[], read: RepairReadings): MissingRules[] {
  const known = attachments.map((each) => ({
    ...each,
    ipMasq: read.ipMasq[attachmentKey(each)],
    unforwarded: each.record.addresses.filter((cidr) => read.unforwarded.includes(cidr)),
  }));
  const suspects = missingRulesIn(survey.facts.evidence.rules, known);
  return read.laterRules ? missingRulesIn(read.laterRules, suspects) : suspects;
}

/** Those that the plugins should have written rules for. */
export function liveAttachments(survey: Survey, conflists: Conflist[]): LiveAttachment[] {
  const { facts, judgements } = survey;
  // Without the ledger we would know neither of a DEL nor of an operator's word.
  if (unread(facts.evidence, "ledger", "links")) return [];
  const adoptedBy = indexBy(adoptions(survey), ({ id, network }) => [`${network} ${id}`]);
  const isServing = (id?: string) =>
    facts.claimsBy(id).some(({ isProven, netns }) => isProven && netns.pids.length > 0);

  return judgements
    .filter(({ verdict, owner }) => verdict === "live" && isServing(owner.id) && !isBeingAdded(owner, facts))
    .flatMap((judgement) => {
      const { id, network, records } = judgement.owner;
      const named = conflists.filter(({ name }) => name === network);
      const isDisabled = named.length > 0 && !named.some(servesHostPorts);
      return [...records.filter((record) => isStillAttached(record, facts)), ...adoptedBy(`${network} ${id}`)].map(
        (record) => {
          const hadRules = !record.unmapped && (record.firewall || !isDisabled);
          return {
            record: hadRules ? record : { ...record, ports: [] },
            judgement,
            cached: judgement.owner.cached.find(({ ifname }) => ifname === record.ifname),
            unforwarded: [],
            blockedBy: whyBlocked(record, judgement, isDisabled && Boolean(hadRules), facts),
          };
        },
      );
    });
}

/** A pause process outlives a DEL that we did not see. Then the link is gone, or without one the address is. */
const isStillAttached = (record: AttachmentRecord, facts: Facts) =>
  identityVerified(record, facts) &&
  (facts.linkOf(record) !== undefined ||
    facts
      .claimsBy(record.id)
      .some(
        (claim) => claim.record === record && addressesOf(record).some((address) => holdsAddress(claim.netns, address)),
      ));

function whyBlocked(
  record: AttachmentRecord,
  { uses }: Judgement,
  isDisabled: boolean,
  facts: Facts,
): Reason | undefined {
  if (facts.isForced(record.id)) return because("forced", "an operator removed them with ledger gc --force");
  if (isDisabled)
    return because("ports-disabled", `the conflist of ${record.network} no longer gives any plugin the ports`);
  const taken = uses.find(({ address, state }) => state === "taken" && addressesOf(record).includes(address));
  return taken && because("leads-to-another", taken.reason);
}

/** Whether a DEL or another ADD has come since the record was judged. An adopted one may not be stored yet. */
export function isOutdated(judged: AttachmentRecord, stored?: RecordFile): boolean {
  if (stored?.state !== "good") return stored !== undefined || judged.origin !== "adoption";
  return (
    stored.record.deleted !== undefined || (stored.record.origin !== "adoption" && stored.record.time !== judged.time)
  );
}

export function missingRulesIn(rules: RuleReading, attachments: LiveAttachment[]): MissingRules[] {
  const hostPortGroups = rules.tables.flatMap(({ groups }) =>
    groups.filter((group) => group.purpose === "hostport" && isByPlugin(group)),
  );
  const groupsOf = indexBy(hostPortGroups, ({ fingerprint, id }) => [fingerprint ?? id]);
  const read = FAMILIES.filter(
    (family) => rules.tables.some((table) => table.family === family) && !failureIn(rules, [family]),
  );

  const masqueradesAt = indexBy(
    rules.tables.flatMap(({ groups }) => groups.filter(({ purpose }) => purpose === "masquerade")),
    (group) => group.rules.map(({ address }) => address),
  );
  // A chain that is not understood may do it in a way of its own.
  const isMasqueraded = (address: string, { record }: LiveAttachment) =>
    masqueradesAt(address).some(
      ({ chain, fingerprint, rules, doubts }) =>
        !chain ||
        (fingerprint === fingerprintOf(record) &&
          (doubts.length > 0 || rules.some(({ text }) => text.endsWith(" MASQUERADE")))),
    );

  return attachments.flatMap((attachment) => {
    const { record } = attachment;
    // A rule that cannot be read is not missing, and the plugin would write it a second time.
    const clear = read.filter((family) => !whyUnclear(rules, record, family));
    const expected = expectedForwards(record.ports, record.addresses).filter(({ address }) =>
      clear.includes(familyOf(address)),
    );
    const unmasqueraded = record.addresses.filter(
      (cidr) => attachment.ipMasq && read.includes(familyOf(cidr)) && !isMasqueraded(withoutPrefix(cidr), attachment),
    );
    const groups = expected.length > 0 ? [...groupsOf(fingerprintOf(record)), ...groupsOf(record.id)] : [];
    const forwards = forwardsMissing(expected, reachableForwards(groups));
    const missingSharedRules = rules.tables
      .filter(
        (table) =>
          clear.includes(table.family) && groups.some((group) => describeTable(group) === describeTable(table)),
      )
      .flatMap((table) =>
        table.missingSharedRules.map((rule) => ({ family: table.family, rule: `${describeTable(table)}: ${rule}` })),
      );
    return forwards.length + missingSharedRules.length + unmasqueraded.length + attachment.unforwarded.length > 0
      ? { ...attachment, groups, forwards, missingSharedRules, unmasqueraded }
      : [];
  });
}

export const describeMissing = ({ forwards, missingSharedRules, unmasqueraded, unforwarded }: MissingRules): string =>
  abridge(
    [
      ...forwards.map(describeForward),
      ...missingSharedRules.map(({ rule }) => rule),
      ...unmasqueraded.map((cidr) => `the ipMasq of ${withoutPrefix(cidr)}`),
      ...unforwarded.map((cidr) => `the firewall plugin's for ${withoutPrefix(cidr)}, in CNI-FORWARD`),
    ],
    8,
    ", ",
  );
