// Walks one packet through one hook: its base chains in order of priority, and the chains that they jump to.

import { type Family, rangeOf } from "../cni/address.ts";
import type { BaseChain, ChainRef, Hook } from "../netfilter/chains.ts";
import { networkPoliciesIn, policySetterOf } from "./firewalls.ts";
import {
  ANYTHING,
  clientOf,
  type Endpoint,
  isTracked,
  type Packet,
  rejoined,
  sizeOf,
  type Value,
  withClient,
} from "./packet.ts";
import { type Effect, EITHER, NEXT, type PathRule, type Ruleset, SKIP } from "./ruleset.ts";
import type { Step } from "./step.ts";

/** The kernel refuses loops, and never nests chains deeper than this. */
const MAX_DEPTH = 64;

const ANY_PORT: Value = { range: [1024n, 65535n] };

/** Masquerading takes an address of the link on which the packet leaves. */
const NOT_LOOPBACK: Value = { ...ANYTHING, never: [rangeOf("127.0.0.0/8")] };

const CONNTRACK_PRIORITY = -200;
/** All nat chains of a hook run at this fixed priority. Their own priorities only order them among themselves. */
const NAT_PRIORITY = { prerouting: -100, output: -100, input: 100, postrouting: 100 };

/** One possible path of a packet. A match with an unknown result splits a branch in two. */
export interface Branch {
  packet: Packet;
  /** The rules that acted on the packet. */
  steps: Step[];
  /** The last step at which the packet could have taken another branch. */
  doubt?: Step;
  /** The rule that changed the packet's destination. */
  dnat?: Step;
  /** After `drop` or `unknown` the packet goes no further, and the last step says why. */
  verdict?: "return" | "accept" | "drop" | "unknown";
}

export interface Walker {
  ruleset: Ruleset;
  chainsAt(hook: Hook, family: Family): BaseChain[];
  endpointAt(address: string, port: Value): Endpoint;
  /** Whether to go on past this drop as if its fix had been run, to find the faults behind it. */
  isFixed(step: Step): boolean;
}

/** What connection tracking knows of a packet. */
export interface Tracking {
  state: Pick<Packet, "ctState" | "ctMark" | "isDnat" | "isSnat">;
  /** Applies the connection's NAT to a later packet. Undefined for the first packet, which walks the nat chains. */
  translate?(hook: Hook): Partial<Packet>;
}

interface Stage {
  name: string;
  priority: number;
  run(branch: Branch): Branch[];
}

export const isOver = ({ verdict }: Branch): boolean => verdict === "drop" || verdict === "unknown";

/** The branch with one more step, and with this verdict. */
export const ending = (branch: Branch, verdict: Branch["verdict"], step: Step): Branch => ({
  ...branch,
  verdict,
  steps: [...branch.steps, step],
});

/** Merges the branches that no later rule can distinguish, and keeps the steps of an ordinary client. */
export function merged(branches: Branch[]): Branch[] {
  if (branches.length < 2) return branches;
  const stateOf = ({ verdict, dnat, packet: { mark, ctMark, ctState, isSnat, destination } }: Branch) =>
    `${verdict} ${dnat?.text} ${mark} ${ctMark} ${ctState} ${isSnat} ${destination.text} ${destination.port.range[0]} ${destination.port.range[1]}`;
  return [...Map.groupBy(branches, stateOf).values()].flatMap((alike) => {
    // The last dropped branch has skipped every rule that only some packets match.
    const [kept] = widestFirst(alike[0]?.verdict === "drop" ? alike.toReversed() : alike);
    if (!kept || isOver(kept)) return kept ?? [];
    const packet = withClient(kept.packet, alike.map((each) => clientOf(each.packet)).reduce(rejoined));
    return packet === kept.packet ? kept : { ...kept, packet };
  });
}

/** Puts the branches that only the clients of some subnet take behind the others. */
export const widestFirst = (branches: Branch[]): Branch[] =>
  branches.toSorted((a, b) => sizeOf(clientOf(b.packet)) - sizeOf(clientOf(a.packet)));

/** Whether the chain belongs to a bridge or a device, and so sees Ethernet frames. */
export const seesFrames = ({ family, hook }: BaseChain): boolean => family === "bridge" || hook === "device";

/**
 * Walks bridge and device chains. They see frames in both directions, which the trace does not model, so each of their
 * matches may succeed or fail.
 */
export const walkFrames = (walker: Walker, chains: BaseChain[], start: Branch): Branch[] =>
  chains.reduce(
    (branches, base) => merged(branches.flatMap((each) => (isOver(each) ? each : walkBaseChain(walker, base, each)))),
    [start],
  );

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
      if (!translate) {
        if (!isTracked(each.packet)) return [each];
        const natStages = chains.filter(({ isNat }) => isNat).map(stageOf);
        return runByPriority(natStages, each, (next) => isOver(next) || isTranslated(next));
      }
      const step = { place: "connection tracking", text: "a notrack rule keeps this packet from being translated" };
      return isTracked(each.packet) ? change(each, translate(hook)) : [ending(each, "drop", step)];
    };
    stages.push({ name: "NAT", priority: NAT_PRIORITY[hook], run });
  }
  return runByPriority(stages, branch, isOver);
}

/** Of stages with equal priority, the last registered runs first. No listing shows that, so every order is tried. */
function runByPriority(stages: Stage[], start: Branch, isDone: (branch: Branch) => boolean): Branch[] {
  function runInEveryOrder(tied: Stage[], branch: Branch): Branch[] {
    if (isDone(branch)) return [branch];
    if (tied.length === 1) return tied.flatMap((stage) => stage.run(branch));
    // A stage that does not affect the packet yet is postponed, because another stage may change the packet first.
    const runs = tied.map((stage) => ({ stage, branches: stage.run(branch) }));
    const acting = runs.filter(({ branches }) =>
      branches.some((each) => isOver(each) || each.packet !== branch.packet),
    );
    if (acting.length === 0)
      return runs.find(({ branches }) => branches[0]?.steps !== branch.steps)?.branches.slice(0, 1) ?? [branch];
    const idle = runs.filter((run) => !acting.includes(run)).map(({ stage }) => stage);
    const orders = acting.flatMap(({ stage, branches }) => {
      const rest = tied.filter((other) => other !== stage);
      // An idle stage may have run already, or may run later. Try both.
      const remainders = idle.reduce(
        (sets, each) => sets.flatMap((set) => [set, set.filter((other) => other !== each)]),
        [rest],
      );
      return remainders.map((remainder) => merged(branches.flatMap((each) => runInEveryOrder(remainder, each))));
    });
    const all = merged(orders.flat());
    const doubt = {
      place: tied.map(({ name }) => name).join(" and "),
      text: "they have one priority, so either may be first",
      isTie: true,
    };
    return orders.every((branches) => branches.length === all.length) ? all : all.map((each) => ({ ...each, doubt }));
  }
  if (stages.length === 1) return runInEveryOrder(stages, start);
  const groups = [...Map.groupBy(stages, ({ priority }) => priority)].sort(([a], [b]) => a - b);
  return groups.reduce(
    (branches, [, tied]) => merged(branches.flatMap((branch) => runInEveryOrder(tied, branch))),
    [start],
  );
}

function walkBaseChain(walker: Walker, base: BaseChain, branch: Branch): Branch[] {
  const chain = walker.ruleset.chainAt(base);
  const drops = base.drops ?? ("drops" in chain && chain.drops);
  const branches = walkChain(walker, base, branch, seesFrames(base)).map((each): Branch => {
    if (each.verdict === "unknown") return each;
    const isForwardPolicy = (base.hook === "forward" && !seesFrames(base)) || undefined;
    const ended =
      drops && each.verdict !== "accept" && each.verdict !== "drop"
        ? ending(each, "drop", {
            place: placeOf(base),
            text: "its policy is to drop",
            isForwardPolicy,
            setBy: policySetterOf(chain),
          })
        : each;
    const drop = ended.verdict === "drop" ? ended.steps.at(-1) : undefined;
    return drop && !walker.isFixed(drop) ? ended : { ...each, verdict: undefined };
  });
  const remaining = merged(branches);
  return remaining.length === 1 ? remaining.map((each) => ({ ...each, doubt: branch.doubt })) : remaining;
}

/** With `ignoresMatches`, every match may succeed or fail. A branch that reaches the chain's end has no verdict. */
function walkChain(walker: Walker, ref: ChainRef, start: Branch, ignoresMatches: boolean, depth = 0): Branch[] {
  const chain = depth > MAX_DEPTH ? { text: "its jumps go too deep" } : walker.ruleset.chainAt(ref);
  if ("text" in chain) return [ending(start, "unknown", { place: placeOf(ref), ...chain })];

  function applyRule(rule: PathRule, branch: Branch, index: number): Branch[] {
    const statement = rule.statements[index];
    if (!statement) return [branch];
    const evaluated = statement(branch.packet);
    const isMatch = evaluated === NEXT || evaluated === SKIP || evaluated.some((each) => "client" in each);
    const effects = ignoresMatches && isMatch ? EITHER : evaluated;
    if (effects === SKIP) return [branch];
    if (effects === NEXT) return applyRule(rule, branch, index + 1);
    const step = { place: placeOf(ref), text: rule.text };
    const applyEffect = (effect: Effect): Branch[] => {
      if (effect.kind === "next" || effect.kind === "skip") {
        const { change, client = clientOf(branch.packet) } = effect;
        const packet = withClient(change ? { ...branch.packet, ...change } : branch.packet, client);
        const changed = packet === branch.packet ? branch : { ...branch, packet };
        return effect.kind === "next" ? applyRule(rule, changed, index + 1) : [changed];
      }
      if ("chain" in effect) {
        const entered = ending(branch, undefined, step);
        const inside = walkChain(walker, { ...ref, name: effect.chain }, entered, ignoresMatches, depth + 1);
        // A branch that comes back from a goto returns from this chain too.
        const verdict = effect.kind === "goto" ? "return" : undefined;
        return inside.map((each) =>
          each.verdict && each.verdict !== "return" ? each : { ...each, verdict, steps: branch.steps },
        );
      }
      if (effect.kind === "dnat" || effect.kind === "snat") return [applyNat(walker, branch, effect, step)];
      const policies = effect.kind === "drop" ? networkPoliciesIn(ref, walker.ruleset) : undefined;
      return [ending(branch, effect.kind, policies ? { ...step, policies } : step)];
    };
    const branches = merged(effects.flatMap(applyEffect));
    // If all effects lead to the same result, the rule adds no doubt.
    if (branches.length === 1) return branches.map((each) => ({ ...each, doubt: branch.doubt }));
    const hasForked = effects.length > 1;
    return branches.map((each) => (hasForked && each.doubt === branch.doubt ? { ...each, doubt: step } : each));
  }

  const ended: Branch[] = [];
  let active = [start];
  for (const rule of ignoresMatches ? chain.rules : chain.rulesFor(start.packet)) {
    const branches = active.flatMap((branch) => applyRule(rule, branch, 0));
    if (branches.length === 1 && branches[0] === active[0]) continue;
    ended.push(...branches.filter(({ verdict }) => verdict));
    active = merged(branches.filter(({ verdict }) => !verdict));
    if (active.length === 0) break;
  }
  return merged([...ended, ...active]);
}

function applyNat(
  { endpointAt }: Walker,
  branch: Branch,
  { kind, address, port }: Effect & { kind: "dnat" | "snat" },
  step: Step,
): Branch {
  const { packet } = branch;
  const old = kind === "dnat" ? packet.destination : packet.source;
  // The kernel may give a translated source any port.
  const defaultPort = kind === "dnat" ? old.port : ANY_PORT;
  const newPort = port ? { range: port } : defaultPort;
  const endpoint = address === undefined ? { ...old, port: newPort } : endpointAt(address, newPort);
  if (kind === "dnat")
    return {
      ...ending(branch, "accept", step),
      dnat: step,
      packet: { ...packet, destination: endpoint, isDnat: true },
    };
  const source = address === "local" ? { ...endpoint, address: NOT_LOOPBACK } : endpoint;
  // If the new source is not an address of the host, the replies may never come back to it.
  return {
    ...ending(branch, endpoint.isLocal ? "accept" : "unknown", step),
    packet: { ...packet, source, isSnat: true },
  };
}

const placeOf = ({ backend, family, table, name }: ChainRef) =>
  `${backend === "nftables" ? `nftables ${family}` : backend} ${table} ${name}`;
