// One packet through one hook: its base chains in the order of their priority, and the chains that they jump to.

import type { Family } from "../cni/address.ts";
import type { BaseChain, ChainRef, Hook, NoChain } from "../netfilter/chains.ts";
import { type Endpoint, isTracked, type Packet, type Value } from "./packet.ts";
import { type Effect, EITHER, NEXT, type PathChain, type PathRule, type Ruleset, SKIP } from "./ruleset.ts";

export interface Step {
  /** The chain, or what else decided. */
  place: string;
  text: string;
  /** The chain could not be listed. */
  isUnread?: boolean;
  /** It is no rule, but chains of one priority. */
  isTie?: boolean;
  /** For a policy: the program that has hooked its own chains into that one, and so has set it. */
  setBy?: "ufw" | "Docker";
  /** What would let the packet pass, where that is plain from this step alone. */
  fix?: string;
}

/** What ends a way outside of any chain. */
export interface Stop {
  verdict: "drop" | "unknown";
  step: Step;
}

export const sysctlStop = (name: string, value: number, wanted: number): Stop => ({
  verdict: "drop",
  step: { place: "sysctl", text: `${name} is ${value}`, fix: `sysctl -w ${name}=${wanted}` },
});

/** One of the ways that a packet may go. */
export interface Branch {
  packet: Packet;
  /** The rules that did something to it. */
  steps: Step[];
  /** The last rule at which it could have branched. */
  doubt?: Step;
  /** The rule that changed its destination. */
  dnat?: Step;
  /** With `drop` and `unknown` it goes no further, and the last step says why. */
  verdict?: "return" | "accept" | "drop" | "unknown";
}

export interface Walker {
  ruleset: Ruleset;
  chainsAt(hook: Hook, family: Family): BaseChain[];
  endpointAt(address: string, port: Value): Endpoint;
}

export const isOver = ({ verdict }: Branch): boolean => verdict === "drop" || verdict === "unknown";

export const ending = (branch: Branch, verdict: Branch["verdict"], step: Step): Branch => ({
  ...branch,
  verdict,
  steps: [...branch.steps, step],
});

const placeOf = ({ backend, family, table, name }: ChainRef) =>
  `${backend === "nftables" ? `nftables ${family}` : backend} ${table} ${name}`;

/**
 * Branches that no later rule can tell apart count as one. Of those that are dropped it is the last, which has passed every
 * rule that only some clients match, and so shows what drops the ordinary one.
 */
export function merged(branches: Branch[]): Branch[] {
  if (branches.length < 2) return branches;
  const stateOf = ({ verdict, dnat, packet: { mark, ctMark, ctState, isSnat, destination } }: Branch) =>
    `${verdict} ${dnat?.text} ${mark} ${ctMark} ${ctState} ${isSnat} ${destination.text} ${destination.port.range[0]} ${destination.port.range[1]}`;
  return [...Map.groupBy(branches, stateOf).values()].flatMap(
    (alike) => alike.at(alike[0]?.verdict === "drop" ? -1 : 0) ?? [],
  );
}

/** The kernel refuses loops, and nests no deeper than this. */
const DEEPEST = 64;

/** `isBlind` leaves every match open. A branch that falls off the chain's end has no verdict. */
function walkChain(walker: Walker, ref: ChainRef, start: Branch, isBlind: boolean, depth = 0): Branch[] {
  const chain = depth > DEEPEST ? { text: "its jumps go too deep" } : walker.ruleset.chainAt(ref);
  if ("text" in chain) return [ending(start, "unknown", { place: placeOf(ref), ...chain })];

  function apply(rule: PathRule, branch: Branch, from: number): Branch[] {
    const statement = rule.statements[from];
    if (!statement) return [branch];
    const own = statement(branch.packet);
    const effects = isBlind && (own === NEXT || own === SKIP) ? EITHER : own;
    if (effects === SKIP) return [branch];
    if (effects === NEXT) return apply(rule, branch, from + 1);
    const step = { place: placeOf(ref), text: rule.text };
    const branches = merged(
      effects.flatMap((effect): Branch[] => {
        if (effect.kind === "skip") return [branch];
        if (effect.kind === "next")
          return apply(
            rule,
            effect.change ? { ...branch, packet: { ...branch.packet, ...effect.change } } : branch,
            from + 1,
          );
        if ("chain" in effect) {
          const inside = walkChain(
            walker,
            { ...ref, name: effect.chain },
            ending(branch, undefined, step),
            isBlind,
            depth + 1,
          );
          const verdict = effect.kind === "goto" ? "return" : undefined;
          return inside.map((each) =>
            each.verdict && each.verdict !== "return" ? each : { ...each, verdict, steps: branch.steps },
          );
        }
        return [
          effect.kind === "dnat" || effect.kind === "snat"
            ? translated(walker, branch, effect, step)
            : ending(branch, effect.kind, step),
        ];
      }),
    );
    const hasForked = effects.length > 1 && branches.length > 1;
    return branches.map((each) =>
      branches.length === 1
        ? { ...each, doubt: branch.doubt }
        : hasForked && each.doubt === branch.doubt
          ? { ...each, doubt: step }
          : each,
    );
  }

  const ended: Branch[] = [];
  let going = [start];
  for (const rule of isBlind ? chain.rules : chain.rulesFor(start.packet)) {
    const branches = going.flatMap((branch) => apply(rule, branch, 0));
    if (branches.length === 1 && branches[0] === going[0]) continue;
    ended.push(...branches.filter(({ verdict }) => verdict));
    going = merged(branches.filter(({ verdict }) => !verdict));
    if (going.length === 0) break;
  }
  return merged([...ended, ...going]);
}

function translated(
  { endpointAt }: Walker,
  branch: Branch,
  { kind, address, port }: Effect & { kind: "dnat" | "snat" },
  step: Step,
): Branch {
  const { packet } = branch;
  const old = kind === "dnat" ? packet.destination : packet.source;
  // The kernel may give a translated source any port.
  const newPort = port ? { range: port } : kind === "dnat" ? old.port : ANY_PORT;
  const endpoint = address === undefined ? { ...old, port: newPort } : endpointAt(address, newPort);
  if (kind === "dnat")
    return {
      ...ending(branch, "accept", step),
      dnat: step,
      packet: { ...packet, destination: endpoint, isDnat: true },
    };
  // Replies to a source that is not the host's may never come back here.
  return {
    ...ending(branch, endpoint.isLocal ? "accept" : "unknown", step),
    packet: { ...packet, source: endpoint, isSnat: true },
  };
}

const ANY_PORT: Value = { range: [1024n, 65535n] };

function managerOf(chain: PathChain | NoChain): Step["setBy"] {
  const jumpsTo = (pattern: RegExp) => "rules" in chain && chain.rules.some(({ text }) => pattern.test(text));
  if (jumpsTo(/ -j ufw6?-before-forward$/)) return "ufw";
  return jumpsTo(/ -j DOCKER-USER$/) ? "Docker" : undefined;
}

function walkBaseChain(walker: Walker, base: BaseChain, branch: Branch): Branch[] {
  const chain = walker.ruleset.chainAt(base);
  const drops = base.drops ?? ("drops" in chain && chain.drops);
  const branches = walkChain(walker, base, branch, seesFrames(base)).map((each): Branch => {
    if (isOver(each)) return each;
    return drops && each.verdict !== "accept"
      ? ending(each, "drop", { place: placeOf(base), text: "its policy is to drop", setBy: managerOf(chain) })
      : { ...each, verdict: undefined };
  });
  const left = merged(branches);
  return left.length === 1 ? left.map((each) => ({ ...each, doubt: branch.doubt })) : left;
}

export const seesFrames = ({ family, hook }: BaseChain): boolean => family === "bridge" || hook === "device";

/** Those chains see frames in both directions, which we do not follow. So each of their matches is open. */
export const walkFrames = (walker: Walker, chains: BaseChain[], start: Branch): Branch[] =>
  chains.reduce(
    (branches, base) => merged(branches.flatMap((each) => (isOver(each) ? each : walkBaseChain(walker, base, each)))),
    [start],
  );

interface Stage {
  name: string;
  priority: number;
  run(branch: Branch): Branch[];
}

/** Of stages with one priority the last to be made runs first, which no listing shows. So every order is tried. */
function inOrder(stages: Stage[], start: Branch, isDone: (branch: Branch) => boolean): Branch[] {
  function anyOrder(tied: Stage[], branch: Branch): Branch[] {
    if (isDone(branch)) return [branch];
    if (tied.length === 1) return tied.flatMap((stage) => stage.run(branch));
    // One that does nothing to the packet as it is now is left for later, when another may have changed it.
    const runs = tied.map((stage) => ({ stage, branches: stage.run(branch) }));
    const acting = runs.filter(({ branches }) =>
      branches.some((each) => isOver(each) || each.packet !== branch.packet),
    );
    if (acting.length === 0)
      return runs.find(({ branches }) => branches[0]?.steps !== branch.steps)?.branches.slice(0, 1) ?? [branch];
    const idle = runs.filter((run) => !acting.includes(run)).map(({ stage }) => stage);
    const orders = acting.flatMap(({ stage, branches }) => {
      const rest = tied.filter((other) => other !== stage);
      // An idle one may have run already, or may still be to come.
      const remainders = idle.reduce(
        (sets, each) => sets.flatMap((set) => [set, set.filter((other) => other !== each)]),
        [rest],
      );
      return remainders.map((remainder) => merged(branches.flatMap((each) => anyOrder(remainder, each))));
    });
    const all = merged(orders.flat());
    const doubt = {
      place: tied.map(({ name }) => name).join(" and "),
      text: "they have one priority, so either may be first",
      isTie: true,
    };
    return orders.every((branches) => branches.length === all.length) ? all : all.map((each) => ({ ...each, doubt }));
  }
  if (stages.length === 1) return anyOrder(stages, start);
  const groups = [...Map.groupBy(stages, ({ priority }) => priority)].sort(([a], [b]) => a - b);
  return groups.reduce((branches, [, tied]) => merged(branches.flatMap((branch) => anyOrder(tied, branch))), [start]);
}

const CONNTRACK_PRIORITY = -200;
/** The kernel runs all nat chains of a hook from one place, whatever their own priorities. */
const NAT_PRIORITY = { prerouting: -100, output: -100, input: 100, postrouting: 100 };

/** What connection tracking knows of a packet. */
export interface Tracking {
  state: Pick<Packet, "ctState" | "ctMark" | "isDnat" | "isSnat">;
  /** For any but the first, which alone meets the nat chains. */
  translate?(hook: Hook): Partial<Packet>;
}

export function walkHook(walker: Walker, hook: Hook, branch: Branch, { state, translate }: Tracking): Branch[] {
  if (isOver(branch)) return [branch];
  const chains = walker.chainsAt(hook, branch.packet.family);
  const stageOf = (base: BaseChain): Stage => ({
    name: placeOf(base),
    priority: base.priority,
    run: (each) => walkBaseChain(walker, base, each),
  });
  const change = (each: Branch, fields: Partial<Packet>) => [{ ...each, packet: { ...each.packet, ...fields } }];
  const stages = chains.filter(({ isNat }) => !isNat).map(stageOf);

  if (hook === "prerouting" || hook === "output") {
    const run = (each: Branch) => (each.packet.ctState === "untracked" ? [each] : change(each, state));
    stages.push({ name: "connection tracking", priority: CONNTRACK_PRIORITY, run });
  }
  if (hook !== "forward") {
    const isTranslated = ({ packet }: Branch) => (NAT_PRIORITY[hook] < 0 ? packet.isDnat : packet.isSnat);
    const run = (each: Branch) => {
      if (!translate)
        return isTracked(each.packet)
          ? inOrder(
              chains.filter(({ isNat }) => isNat).map(stageOf),
              each,
              (next) => isOver(next) || isTranslated(next),
            )
          : [each];
      const step = { place: "connection tracking", text: "a notrack rule keeps this packet from being translated" };
      return isTracked(each.packet) ? change(each, translate(hook)) : [ending(each, "drop", step)];
    };
    stages.push({ name: "NAT", priority: NAT_PRIORITY[hook], run });
  }
  return inOrder(stages, branch, isOver);
}
