// The product without one rule of docs/design/verdicts.md each. `invariant` is the one that must then break.
const mutant = (invariant, file, original, mutation) => ({ invariant, file, original, mutation });
const onSharedRules = (...parts) => ({ ...mutant(...parts), sharesRules: true });

const onDocker = (...parts) => ({ ...mutant(...parts), docker: true });

const EVIDENCE_FIRST = `
  const { facts } = await gather(env, { ...options, thorough: true }, { rules: { tables: [], failures: [] } });
  return gather(env, options, { ...facts.evidence, rules:`;

export const MUTANTS = {
  "the endpoint of a starting container": onDocker(
    "live",
    "verdict/indexes.ts",
    "endpointsAt: indexBy(endpoints,",
    "endpointsAt: indexBy(endpoints.filter(({ mappings }) => mappings),",
  ),
  "telling a second dockerd by its bridge": onDocker(
    "live",
    "verdict/witnesses/daemon.ts",
    "(isGone || daemon.bridges.includes(name))",
    "true",
  ),
  "keeping a rule to a running container": onDocker(
    "live",
    "verdict/witnesses/daemon.ts",
    "if (user) return",
    "if (false) return",
  ),
  "keeping a rule to another host": onDocker("live", "verdict/witnesses/daemon.ts", " && isElsewhere", " && false"),
  "the shape of dockerd's own rules": onDocker("live", "writers/docker/iptables.ts", " || (hasProxy && !bridge)", ""),
  "needing dockerd's answer": onDocker(
    "silence",
    "verdict/witnesses/daemon.ts",
    "unknown(whyUnanswered(",
    "dead(whyUnanswered(",
  ),
  "a port that dockerd has given to another": onDocker(
    "rescue",
    "verdict/witnesses/daemon.ts",
    "if (successor)",
    "if (false)",
  ),
  "asking dockerd again at the recheck": onDocker(
    "live",
    "verdict/recheck.ts",
    "whyNeeded(byDaemon.writer, forward, facts)",
    "undefined",
  ),
  "putting Docker's rule back behind the others": onDocker("live", "sweep/change.ts", "placedLast(table)", "table"),
  "putting back when dockerd stops answering": onDocker(
    "live",
    "verdict/witnesses/daemon.ts",
    "if (!daemon) return because(",
    "if (!daemon) return void because(",
  ),
  "putting back a rule that may have been added by hand again": onDocker(
    "live",
    "verdict/witnesses/daemon.ts",
    'testimony.says === "dead" ? undefined',
    'testimony.code !== "runtime-starting" ? undefined',
  ),
  "the veto of life": mutant("live", "verdict/judge.ts", "if (death && !life)", "if (death)"),
  "reading the rules first": mutant(
    "live",
    "sweep/survey.ts",
    "return gather(env, options, { now, rules:",
    EVIDENCE_FIRST,
  ),
  "judging again what was put back": mutant(
    "dead rules",
    "sweep/sweep.ts",
    'if (status === "reverted") return true;',
    "",
  ),
  "a cached result at the recheck": mutant("live", "verdict/recheck.ts", "[...recorded, ...cached]", "recorded"),
  "a sighting being older than the silence": mutant(
    "live",
    "verdict/witnesses/runtime.ts",
    " && (seen.answeredBy ?? seen.uptime) < askedAt",
    "",
  ),
  "adoption telling a veth from a second interface": mutant(
    "rescue",
    "verdict/records.ts",
    "linkIndex)).length === 1",
    "linkIndex)).length > 0",
  ),
  "a forced gc ending at a reboot": mutant("live", "sweep/survey.ts", "forced && boot === now.boot", "forced"),
  "more than a reused PID for a cached result": mutant("live", "verdict/claims.ts", " && !isForeign", ""),
  "a DEL telling one life of an ID from the next": mutant(
    "live",
    "verdict/witnesses/call.ts",
    ".filter(isSinceRestart)",
    "",
  ),
  "an unproven cached result at the recheck": mutant(
    "live",
    "verdict/recheck.ts",
    "({ cached, netns }) =>",
    "({ cached, netns, isProven }) => !isProven ? [] :",
  ),
  "a reused PID in the cached result of a pod without a link": mutant(
    "live",
    "verdict/claims.ts",
    ' || pidInPath(sandboxPath ?? "") !== undefined',
    "",
  ),
  "the recheck": mutant("live", "verdict/recheck.ts", 'verdict === "stale" ||', "true ||"),
  "the check for an ID that has come back": mutant(
    "live",
    "verdict/witnesses/record.ts",
    "return open ?",
    "return false ?",
  ),
  "a DEL narrowed to its own interface": mutant(
    "live",
    "verdict/witnesses/call.ts",
    "others.length === 0 && accountsForAll",
    "true",
  ),

  "an absence needing a whole view": mutant(
    "live",
    "verdict/coverage.ts",
    "isBehindVeth ? undefined : blindSpot",
    "undefined",
  ),
  "an absence yielding to a link or namespace that exists": mutant(
    "live",
    "verdict/coverage.ts",
    "presenceOf(subject, facts) ??",
    "",
  ),
  "an absence yielding to a possible guest": mutant(
    "live",
    "verdict/facts.ts",
    "kinds.length > 0 && mayHaveGuest",
    "0 < 0",
  ),
  "doubt when the kernel cannot be read": mutant(
    "live",
    "verdict/coverage.ts",
    "if (failure) return failure;",
    "if (failure) return undefined;",
  ),
  "doubt when the leases or the cache cannot be read": mutant(
    "failure",
    "verdict/coverage.ts",
    'unread(facts.evidence, "leases", "cache")',
    "undefined",
  ),
  "doubt when the ledger cannot be read": mutant("hold", "verdict/judge.ts", "if (noLedger)", "if (false)"),
  "doubt when a runtime cannot be asked": mutant(
    "failure",
    "verdict/coverage.ts",
    "failedRuntimes(evidence)[0] ??",
    "",
  ),
  "doubt on processes outside our PID namespace": mutant(
    "live",
    "verdict/witnesses/runtime.ts",
    "subject.blindSpot ?? uses",
    "uses",
  ),

  "silence counting only from its own runtime": mutant(
    "live",
    "verdict/coverage.ts",
    "daemon.command === caller?.command",
    "true",
  ),
  "patience with a sandbox that starts slowly": mutant(
    "live",
    "verdict/witnesses/runtime.ts",
    "LONGEST_START_SECONDS = 600",
    "LONGEST_START_SECONDS = 0",
  ),
  "life belonging to the container": mutant(
    "live leases",
    "verdict/interfaces.ts",
    "ending !== undefined || isCachedLinkGone",
    "ending !== undefined || !link",
  ),
  "death belonging to the attachment": mutant(
    "rescue",
    "verdict/witnesses/process.ts",
    "[pid] = isDetached ?",
    "[pid] = false ?",
  ),
  "more than an inode for an identity": mutant("live", "verdict/claims.ts", "if (isBeingServed ||", "if (true ||"),
  "more than a lease for a proof": mutant("live", "verdict/claims.ts", "netns.addresses.some(isInSpan)", "true"),
  "the host giving no life": mutant(
    "rescue",
    "verdict/address-use.ts",
    'use("taken", "address-free"',
    'use("served", "address-free"',
  ),
  "another container giving no life": mutant(
    "rescue",
    "verdict/address-use.ts",
    "!facts.otherContainerIn(netns, owner.id)",
    "true",
  ),
  "a lease staying while its address is held": mutant(
    "live leases",
    "verdict/plan.ts",
    "isFree(lease.address)",
    "true",
  ),

  "a live pod going first": mutant("rescue: \\w+ stays", "verdict/reorder.ts", "live.beatenBy &&", "false &&"),
  "two live pods keeping their order": mutant(
    "order: the running",
    "verdict/reorder.ts",
    'if (verdict === "live")',
    "if (false)",
  ),
  "a starting pod keeping its port": mutant(
    "order: the starting",
    "verdict/reorder.ts",
    "!mayBeStarting(owner, live.judgement.owner, facts)",
    "true",
  ),
  "no reorder while the kernel cannot be read": mutant("order: the running", "verdict/reorder.ts", "isBlind ||", ""),
  "a hold keeping its place": mutant("hold", "verdict/reorder.ts", "owner.held ||", ""),

  "a lease vouching only for its own life's result": mutant(
    "live",
    "verdict/claims.ts",
    "writtenMs <= cached.writtenMs &&",
    "",
  ),
  "undo refusing an address that had its DEL": mutant("undo: it led", "verdict/undo.ts", 'state !== "released" &&', ""),
  "a DEL sparing an earlier address while others are unseen": mutant(
    "live",
    "verdict/witnesses/call.ts",
    "mayMissOthers ? []",
    "false ? []",
  ),
  holds: mutant("hold", "verdict/plan.ts", "!owner.held &&", ""),
  "repair needing a proof of life": mutant(
    "dead rules",
    "verdict/repair.ts",
    "isStillAttached(record, facts))",
    "true)",
  ),
  "repair's own sweep": mutant("dead rules", "sweep/repair.ts", "ids.has(id)", "false"),
  "a forced gc outlasting repair": mutant("force", "verdict/repair.ts", "facts.isForced(record.id)", "false"),
  "undo going behind a live pod": mutant("undo: it took", "verdict/undo.ts", "rivals.length > 0 ?", "false ?"),
  "undo refusing another pod's address": mutant(
    "undo: it led",
    "verdict/undo.ts",
    "anotherUser(removal, survey) ??",
    "",
  ),
  "a call speaking only while it waits": mutant("live", "plugin/lead.ts", "call && isCallAlive()", "call"),
  "a recheck after another call's DEL": mutant("live", "verdict/recheck.ts", "delegated === true", "false"),
  "a word on a port that stays blocked": mutant(
    "silence",
    "plugin/lead.ts",
    "waiter.answer(answer)",
    "waiter.answer([])",
  ),
  "CHECK telling one life of an ID from the next": mutant(
    "rescue",
    "plugin/check.ts",
    "isSameAttachment(stored.previous, seen)",
    "true",
  ),

  "a shared rule staying for an unknown user": onSharedRules(
    "live",
    "verdict/plan.ts",
    "shared !== undefined &&",
    "false &&",
  ),
  "a shared rule going back to a new user": onSharedRules(
    "live",
    "verdict/recheck.ts",
    "servesAnother(rule, id, facts)",
    "false",
  ),
  "a guest's cached result making it the user of a shared rule": onSharedRules(
    "live",
    "verdict/targets.ts",
    ", ...given]",
    "]",
  ),
  "an ADD clearing every dead element": onSharedRules(
    "rescue: \\w+ failed",
    "plugin/add.ts",
    "mappings.length === 0",
    "true",
  ),
};
