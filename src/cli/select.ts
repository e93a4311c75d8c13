import { describePod, type Pod } from "../cni/names.ts";
import { distinct } from "../host/collections.ts";
import { Failure, messageOf } from "../host/failure.ts";
import { abridge, idStartsWith } from "../host/text.ts";
import { readFailures, type Survey } from "../verdict/inquiry.ts";
import { handleOf, type Owner } from "../verdict/owners.ts";

/** The one ID that starts with `prefix`. A whole ID wins over longer ones. */
export function resolveId(prefix: string, known: (string | undefined)[]): string | undefined {
  const matches = distinct(known.flatMap((id) => (id && idStartsWith(id, prefix) ? id : [])));
  if (matches.includes(prefix)) return prefix;
  if (matches.length > 1) throw new Failure("usage", `${prefix} is ambiguous: it starts ${abridge(matches, 3, ", ")}`);
  return matches[0];
}

/** Whether `prefix` starts the pod's name, with or without its namespace. */
export const isPodNamed = (prefix: string, pod?: Pod): boolean =>
  pod !== undefined && (prefix.includes("/") ? describePod(pod) : pod.name).startsWith(prefix);

/** The whole ID, or the name of a chain that nobody is known to own. */
export const selectorOf = (owner: Owner): string => owner.id ?? handleOf(owner);

/** The survey, narrowed to the one container or unowned chain that `prefix` names. */
export function selectOwners(found: Survey, prefix: string, network?: string): Survey {
  const candidates = found.judgements.filter(({ owner }) => !network || owner.network === network);
  const chosen = resolveId(
    prefix,
    candidates.map(({ owner }) => selectorOf(owner)),
  );
  if (!chosen) throw notFound(`no owner's ID starts with ${prefix}; see: ledger list`, found);
  return { ...found, judgements: candidates.filter(({ owner }) => selectorOf(owner) === chosen) };
}

/** With what could not be read, which may be why. */
export const notFound = (message: string, found: Survey): Error =>
  new Error([message, ...readFailures(found).map(messageOf)].join("; "));
