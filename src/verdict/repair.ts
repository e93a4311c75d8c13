// Finds the live pods that lack rules, and decides whether `repair` may write them. A rule for a dead pod blocks its
// port, so writing needs proof just as removing does.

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
import { type Facts, hasProvenProcess, identityVerified } from "./facts.ts";
import { holdsAddress } from "./indexes.ts";
import type { Judgement } from "./judge.ts";
import { because, type Reason } from "./reason.ts";
import { adoptions } from "./records.ts";
import type { Survey } from "./survey.ts";
import { isBeingAdded } from "./witnesses/process.ts";

/** A recorded attachment that is proven to exist, and whose namespace has a process. */
export interface LiveAttachment extends Pick<LostRules, "record" | "cached" | "ipMasq" | "unforwarded"> {
  judgement: Judgement;
  /** Why its rules must not be written. */
  blockedBy?: Reason;
}

export interface MissingRules extends LiveAttachment, LostRules {}

/** What `repair` reads in addition to the survey. */
export const repairReadingsSchema = () =>
  z.object({
    /** The backend of each attachment's ipMasq rules, by `attachmentKey`. */
    ipMasq: z.record(z.string(), z.enum(["iptables", "nftables"])),
    unforwarded: z.array(cidrSchema()),
    /**
     * A second reading of the rules, taken only if some seem to be missing. The survey reads the rules first, so a pod
     * that started during it seems to have none.
     */
    laterRules: z.optional(ruleReadingSchema()),
  });
export type RepairReadings = Infer<typeof repairReadingsSchema>;

export const attachmentKey = ({ record: { id, ifname } }: LiveAttachment): string => `${id} ${ifname}`;

/** The attachments that lack rules in the survey, and also in the second reading if there is one. */
export function missingRulesOf(survey: Survey, attachments: LiveAttachment[], read: RepairReadings): MissingRules[] {
  const known = attachments.map((each) => ({
    ...each,
    ipMasq: read.ipMasq[attachmentKey(each)],
    unforwarded: each.record.addresses.filter((cidr) => read.unforwarded.includes(cidr)),
  }));
  const suspects = missingRulesIn(survey.facts.evidence.rules, known);
  return read.laterRules ? missingRulesIn(read.laterRules, suspects) : suspects;
}

/** The live attachments, for which the plugins should have written rules. */
export function liveAttachments(survey: Survey, conflists: Conflist[]): LiveAttachment[] {
  const { facts, judgements } = survey;
  // Without the ledger, a DEL or a forced `gc` would go unnoticed.
  if (unread(facts.evidence, "ledger", "links")) return [];
  const adoptedBy = indexBy(adoptions(survey), ({ id, network }) => [`${network} ${id}`]);

  return judgements
    .filter(
      ({ verdict, owner }) => verdict === "live" && hasProvenProcess(owner.id, facts) && !isBeingAdded(owner, facts),
    )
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

/** Whether a DEL or another ADD has come since the record was judged. An adopted record may not be stored yet. */
export function hasRecordChanged(judged: AttachmentRecord, stored?: RecordFile): boolean {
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
  const readFamilies = FAMILIES.filter(
    (family) => rules.tables.some((table) => table.family === family) && !failureIn(rules, [family]),
  );

  const masqueradesAt = indexBy(
    rules.tables.flatMap(({ groups }) => groups.filter(({ purpose }) => purpose === "masquerade")),
    (group) => group.rules.map(({ address }) => address),
  );
  // A chain that is not understood may masquerade in some other way, so it counts as present.
  const isMasqueraded = (address: string, { record }: LiveAttachment) =>
    masqueradesAt(address).some(
      ({ chain, fingerprint, rules, doubts }) =>
        !chain ||
        (fingerprint === fingerprintOf(record) &&
          (doubts.length > 0 || rules.some(({ text }) => text.endsWith(" MASQUERADE")))),
    );

  return attachments.flatMap((attachment) => {
    const { record } = attachment;
    // A rule that cannot be read must not count as missing, or the plugin would write it a second time.
    const understoodFamilies = readFamilies.filter((family) => !whyUnclear(rules, record, family));
    const expected = expectedForwards(record.ports, record.addresses).filter(({ address }) =>
      understoodFamilies.includes(familyOf(address)),
    );
    const unmasqueraded = record.addresses.filter(
      (cidr) =>
        attachment.ipMasq && readFamilies.includes(familyOf(cidr)) && !isMasqueraded(withoutPrefix(cidr), attachment),
    );
    const groups = expected.length > 0 ? [...groupsOf(fingerprintOf(record)), ...groupsOf(record.id)] : [];
    const forwards = forwardsMissing(expected, reachableForwards(groups));
    const missingSharedRules = rules.tables
      .filter(
        (table) =>
          understoodFamilies.includes(table.family) &&
          groups.some((group) => describeTable(group) === describeTable(table)),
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
      ...unforwarded.map((cidr) => `the firewall plugin's rules for ${withoutPrefix(cidr)}, in CNI-FORWARD`),
    ],
    8,
    ", ",
  );

/**
 * A pause process keeps running after a DEL that we did not see. So the recorded link must still exist, or else the
 * namespace must still have a recorded address.
 */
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
