// What must hold in every history. Each violation begins with the name of its invariant.

import { dnatChainName } from "../../src/cni/rule-names.ts";
import { DEFAULT_SETTINGS } from "../../src/cni/settings.ts";
import { addressesOf, idKey } from "../../src/store/record.ts";
import { notesIn } from "./store.ts";
import { DNAT, hasRule, liveInterfaces, momentOf, rulesOf, winnerOf } from "./world.ts";

const GRACE_SECONDS = DEFAULT_SETTINGS.graceSeconds;

const runningInterfaces = (world) =>
  liveInterfaces(world).filter((each) =>
    world.namespaces.some(({ pids, interfaces }) => pids.length > 0 && interfaces.includes(each)),
  );

const isDnat = ({ chain }) => chain !== DNAT;

/** A hold outlasts a reboot, and a forced gc does not. */
export function wordOn(world, kind, id) {
  const word = notesIn(world, "overrides").get(idKey(id));
  return (kind === "holds" ? !word?.forced : word?.forced && word.boot === momentOf(world).boot) ? word : undefined;
}

/** Checks each write of one run of the product, which may know only of what was so before it began. */
export function watchWrites(world, kind, fault, isBlind) {
  const broke = (text) => world.violations.push(text);
  const began = {
    tick: world.tick,
    live: liveInterfaces(world),
  };
  const words = new Set(notesIn(world, "overrides").values());
  const hadWord = (each, id) => words.has(wordOn(world, each, id));
  const settled = () => liveInterfaces(world).filter((each) => began.live.includes(each) && each.addedAt < began.tick);
  const repaired = [];
  let readAt, reordersAtRead;

  const guard = {
    readsRules() {
      readAt = world.tick;
      reordersAtRead = world.displaced.length;
    },

    removed(tables) {
      const texts = tables.flatMap(({ rules }) => rules.map(({ text }) => text));
      // A retry stands in the journal under the run that tried first.
      const entries = world.journal.toSorted((a, b) => (a.writer === guard) - (b.writer === guard));
      const entryOf = (text) =>
        entries.findLast(({ cuts }) => cuts?.some(({ rules }) => rules.some((rule) => rule.text === text)));
      world.removedTexts.push(...texts);
      if (!texts.every(entryOf)) return broke("journal: a rule went that is not in it");
      for (const each of liveInterfaces(world)) {
        if (!rulesOf(each).some((rule) => texts.includes(rule.text))) continue;
        if (kind === "force") Object.assign(each, { mayLackRules: true, wasFlushed: true });
        // Only an ID that came back after the rules were read may lose them, and only until the recheck.
        // So may a pod that was recorded only after that, and at once gave up the address by which it was known.
        else if (
          (each.isRenumbered ? each.addedAt : each.addressedAt) < readAt &&
          rulesOf(each).some((rule) => isDnat(rule) && texts.includes(rule.text))
        ) {
          broke(`live rules: ${each.id} lost one, though it was alive before the sweep read it`);
        }
      }
      const own = kind === "force" ? [] : texts.map(entryOf).filter(({ writer }) => writer === guard);
      for (const { id, cause, code } of own) {
        if (cause !== "del" && hadWord("holds", id)) broke(`hold: a sweep took a rule of ${id}`);
        const isAbsence = ["address-free", "netns-gone", "runtime-forgot"].includes(code);
        if (isAbsence && ["runtime", "leases", "cache"].includes(fault))
          broke(`failure: ${id} was taken for absent while the ${fault} failed`);
      }
    },

    releasing({ id, address }) {
      const isOlder = (each) => each.addresses.includes(address) && each.addressedAt < began.tick;
      if (liveInterfaces(world).some((each) => each.id === id && isOlder(each)))
        broke(`live leases: ${id} lost ${address}`);
      const holders = world.namespaces
        .flatMap(({ interfaces }) => interfaces)
        .filter((each) => each.shown.includes(address));
      if (holders.some((each) => isOlder(each) && each.link))
        broke(`live leases: ${address} was released while it is on a veth`);
    },

    repairing(attachment) {
      const { id, addresses } = attachment;
      const isIt = (each) => each.id === id && each.addresses[0] === addresses[0];
      const candidates = world.everAttached.filter(isIt);
      if (candidates.every(({ knownDeadAt }) => knownDeadAt < began.tick))
        broke(`dead rules: repair wrote some for ${id}`);
      if (hadWord("forced", id)) broke(`force: repair brought back the rules of ${id}`);
      repaired.push(...candidates.slice(-1));
    },

    /** A veth pod whose DEL we recorded while `repair` ran has no rules once both are over. */
    repairEnded() {
      for (const each of repaired.filter(
        ({ link, hadRecordedDel, hasLostRecord, id }) =>
          link && hadRecordedDel && !hasLostRecord && !wordOn(world, "holds", id),
      )) {
        const ofItsId = world.everAttached.filter(({ id }) => id === each.id);
        // A later life has the same rules, and may have ended without a DEL.
        const isBack =
          [...world.pods.values()].some(({ id }) => id === each.id) ||
          ofItsId.findLast(({ ifname }) => ifname === each.ifname) !== each;
        // An interface whose DEL we missed keeps its container live for as long as the pause process lingers.
        const seemsLive =
          ofItsId.some(({ ifname, hadRecordedDel }) => ifname !== each.ifname && !hadRecordedDel) &&
          world.namespaces.some(({ id, pids }) => id === each.id && pids.length > 0);
        const mayBeAnothers = world.namespaces.some(({ interfaces }) =>
          interfaces.some(({ shown }) => shown.length === 0 || shown.includes(each.addresses[0])),
        );
        if (
          !isBack &&
          !seemsLive &&
          !mayBeAnothers &&
          rulesOf(each).some((rule) => isDnat(rule) && hasRule(world, rule))
        ) {
          broke(`dead rules: repair left some for ${each.id}`);
        }
      }
    },

    reorder(family, write) {
      const rules = () => [...world.tables[family].values()].flat().sort().join();
      const wins = (each) => rulesOf(each).some(({ text }) => text === winnerOf(world, family, each.port));
      const before = rules();
      const winners = world.everAttached.filter(wins);
      // A plan cannot allow for a reorder that another sweep makes between our last listing and our write.
      const isOvertaken = world.displaced.length > reordersAtRead;
      const written = write();
      if (rules() !== before) broke("order: a reorder changed which rules there are");
      const isInJournal = ({ id }) => world.journal.some((entry) => entry.event === "reorder" && entry.id === id);
      for (const loser of winners.filter((each) => !wins(each))) {
        world.displaced.push(
          ...rulesOf(loser)
            .filter(isDnat)
            .map(({ text }) => text),
        );
        if (isOvertaken) continue;
        if (!isInJournal(loser)) broke(`journal: ${loser.id} lost its place, and is not in it`);
        if (hadWord("holds", loser.id)) broke(`hold: a sweep took the port of ${loser.id}`);
        if (!settled().includes(loser) || !loser.isKnown || loser.hasLostRecord || isBlind) continue;
        if (loser.ranSince < began.tick && runningInterfaces(world).includes(loser))
          broke(`order: the running ${loser.id} lost port ${loser.port}`);
        const isOlder = (each) =>
          each.port === loser.port && wins(each) && each.isKnown && each.addedAt < loser.addressedAt;
        if (world.uptime - loser.assignedAt < GRACE_SECONDS && settled().some(isOlder))
          broke(`order: the starting ${loser.id} lost port ${loser.port} to an older pod`);
      }
      return written;
    },

    restoreOrder: (_, write) => write(),

    putBack(family, write) {
      if (kind !== "undo") return write();
      const wins = (each) => rulesOf(each).some(({ text }) => text === winnerOf(world, family, each.port));
      const winners = settled().filter(wins);
      const before = [...world.tables[family].values()].flat();
      const written = write();
      for (const each of winners.filter((winner) => winner.hasHadRulesSince < began.tick && !wins(winner))) {
        broke(`undo: it took port ${each.port} from ${each.id}`);
      }
      const added = [...world.tables[family].values()].flat().filter((text) => !before.includes(text));
      for (const each of settled().filter(({ isKnown }) => isKnown)) {
        const leadsToIt = (text) =>
          each.addresses.some((address) => text.replace(/[[\]]/g, "").endsWith(` ${address}:80`));
        const isPerOwner = (text) =>
          liveInterfaces(world).some((other) => text.includes(dnatChainName(other.network, other.id)));
        if (added.some((text) => leadsToIt(text) && !isPerOwner(text)))
          broke(`undo: it led another's port to ${each.id}`);
      }
      return written;
    },
  };
  return guard;
}

/** Call it as an ADD begins, and the result as it ends. A rule that had its port all that time must have been named. */
export function watchPort(world, iface) {
  const blocker = winnerOf(world, "ipv4", iface.port);
  const earlier = world.removedTexts.length;
  const own = rulesOf(iface);
  const passedEarlier = world.displaced.length;
  return ({ warnings }) => {
    const removed = world.removedTexts.slice(earlier);
    const isIntact = !iface.wasFlushed && own.every((rule) => hasRule(world, rule) && !removed.includes(rule.text));
    const displaced = world.displaced.slice(passedEarlier);
    const hasMoved = [blocker, ...own.map(({ text }) => text)].some((text) => displaced.includes(text));
    const isBlocked =
      blocker && blocker === winnerOf(world, "ipv4", iface.port) && !removed.includes(blocker) && !hasMoved;
    const isAnothers = !blocker?.includes(dnatChainName(iface.network, iface.id));
    if (isIntact && isBlocked && isAnothers && !warnings.some(({ code }) => code === "port-blocked"))
      world.violations.push(`silence: ${iface.id} lost port ${iface.port} to ${blocker}`);
  };
}

/** After a healthy sweep, which has given these verdicts. */
export function checkNoUnsureOwnerBlocks(world, { judgements }) {
  for (const each of runningInterfaces(world).filter(
    (iface) => iface.isKnown && rulesOf(iface).every((rule) => hasRule(world, rule)),
  )) {
    const winner = winnerOf(world, "ipv4", each.port);
    const blocks = ({ verdict, owner, obstacle }) =>
      verdict === "unsure" &&
      !owner.held &&
      !obstacle &&
      owner.id !== each.id &&
      winner?.includes(dnatChainName(owner.network, owner.id));
    const isFirm = ({ owner, obstacle }) => owner.held || obstacle;
    const isLive = judgements.some(({ owner, verdict }) => owner.id === each.id && verdict === "live");
    if (isLive && judgements.some(blocks) && !judgements.some(isFirm))
      world.violations.push(`rescue: ${each.id} stays behind ${winner}`);
  }
}

export function checkLivePods(world, when) {
  for (const each of liveInterfaces(world)) {
    const mayLackRules = each.mayLackRules || wordOn(world, "forced", each.id);
    if (!mayLackRules && !rulesOf(each).every((rule) => hasRule(world, rule)))
      world.violations.push(`live rules: ${each.id} lacks some ${when}`);
    const isLeased = each.addresses.every((address) => world.leases.get(address)?.id === each.id);
    if (each.hasLease && !isLeased) world.violations.push(`live leases: ${each.id} lacks one ${when}`);
  }
}

/** For a node on which every source works and every pod is recorded. */
export function checkNothingDeadIsLeft(world) {
  const live = liveInterfaces(world);
  const wanted = live.flatMap((each) => rulesOf(each).map(({ text }) => text));
  // A live container keeps what no ADD of its own is known to have replaced, and a held one keeps everything.
  const held = [...notesIn(world, "overrides").values()].filter(({ forced }) => !forced);
  const spared = [...held, ...live.filter(({ isOrdinary }) => !isOrdinary)].map(({ id }) => id);
  for (const table of Object.values(world.tables)) {
    for (const jump of table.get(DNAT).filter((line) => !spared.some((id) => line.includes(id)))) {
      const dead = table.get(jump.split(" ").at(-1)).filter((line) => !wanted.includes(line));
      if (dead.length > 0) world.violations.push(`rescue: a healthy sweep left ${dead}`);
    }
  }
  const inUse = [...live.flatMap(({ addresses }) => addresses), ...world.hostAddresses];
  // Without a link, a DEL that we did not see leaves a live container's record to claim the address.
  for (const { record } of world.records.values())
    if (!record.link && live.some(({ id }) => id === record.id)) inUse.push(...addressesOf(record));
  for (const { id, address } of world.leases.values()) {
    const isExcused = inUse.includes(address) || spared.includes(id) || live.some((each) => each.id === id);
    if (!isExcused) world.violations.push(`rescue: a healthy sweep left the lease of ${address}`);
  }
}
