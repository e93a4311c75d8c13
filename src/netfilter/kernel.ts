// The questions that a trace asks the kernel apart from the rules, such as routes, sysctls and ipsets. Each is
// declared once here. That declaration is used to ask a live node, to save the answer in a snapshot, to answer from a
// snapshot, and by `watch` to ask again.

import { isDeepStrictEqual } from "node:util";
import * as z from "zod/mini";
import { addressSchema } from "../cni/address.ts";
import { attempt, okValue } from "../host/failure.ts";
import { hairpins, isFiltered, isPromiscuous } from "../netns/links.ts";
import { type PodSockets, podSocketsSchema, readPodSockets } from "../netns/listeners.ts";
import { neighbourSchema, readWrongNeighbour } from "../netns/neighbours.ts";
import { type PodNetwork, podNetworkReadingSchema, readPodNetwork } from "../netns/pod-network.ts";
import { type Arrival, isRoutedByMark, isRoutedByPort, isSysctlOn, readGateway, readRoute } from "../netns/routes.ts";
import { ipsetMembersSchema, isInIpset, readIpset } from "./ipset.ts";

interface Question<Args extends unknown[], Answer> {
  ask(...args: Args): Answer;
  /** The answer for a node that cannot be asked. It must lead to no finding. */
  otherwise: NoInfer<Answer>;
  /** The snapshot's map that holds the answers, and the prefix of their keys. */
  savedIn: [map: string, prefix?: string];
  schema(): z.ZodMiniType<NoInfer<NonNullable<Answer>>>;
}

const question = <Args extends unknown[], Answer>(declared: Question<Args, Answer>) => declared;

export const QUESTIONS = {
  /** The index of the link that a packet leaves by. Undefined if it gets no route, and 0 if that is not known. */
  routeTo: question({ ask: linkIndexTo, otherwise: 0, savedIn: ["routes"], schema: z.int }),
  isOn: question({ ask: isSysctlOn, otherwise: true, savedIn: ["switches"], schema: z.boolean }),
  isRoutedByMark: question({
    ask: isRoutedByMark,
    otherwise: false,
    savedIn: ["switches", "fwmark"],
    schema: z.boolean,
  }),
  isFiltered: question({ ask: isFiltered, otherwise: true, savedIn: ["switches", "nf-call"], schema: z.boolean }),
  isPromiscuous: question({
    ask: isPromiscuous,
    otherwise: false,
    savedIn: ["switches", "promisc"],
    schema: z.boolean,
  }),
  hairpins: question({ ask: hairpins, otherwise: true, savedIn: ["switches", "hairpin"], schema: z.boolean }),
  isInIpset: question({ ask: isInIpset, otherwise: undefined, savedIn: ["ipsets"], schema: z.boolean }),
  membersOf: question({ ask: readIpset, otherwise: undefined, savedIn: ["members"], schema: ipsetMembersSchema }),
  wrongNeighbour: question({
    ask: readWrongNeighbour,
    otherwise: undefined,
    savedIn: ["neighbours"],
    schema: neighbourSchema,
  }),
  networkOfPod: question({
    ask: networkOfPod,
    otherwise: undefined,
    savedIn: ["pods"],
    schema: podNetworkReadingSchema,
  }),
  gatewayOf: question({ ask: readGateway, otherwise: undefined, savedIn: ["gateways"], schema: addressSchema }),
  socketsOfPod: question({ ask: socketsOfPod, otherwise: undefined, savedIn: ["insides"], schema: podSocketsSchema }),
};

export type Kernel = { [Kind in keyof typeof QUESTIONS]: (typeof QUESTIONS)[Kind]["ask"] };

export type AnyQuestion = Question<unknown[], unknown>;

export interface RecordingKernel extends Kernel {
  /**
   * Asks every recorded question again, and returns whether all answers are unchanged. Routes, sysctls and ipsets have
   * no cheaper change token.
   */
  answersUnchanged(): boolean;
}

/** A kernel that passes every question to one function. */
export function kernelOf(answer: (kind: keyof Kernel, question: AnyQuestion, args: unknown[]) => unknown): Kernel {
  const declared = Object.entries(QUESTIONS) as [keyof Kernel, AnyQuestion][];
  return Object.fromEntries(
    declared.map(([kind, declaration]) => [kind, (...args: unknown[]) => answer(kind, declaration, args)]),
  ) as Kernel;
}

/** For a node that cannot be asked: gives each question's `otherwise`. */
export const SILENT_KERNEL = kernelOf((_, { otherwise }) => otherwise);

/** The live kernel. Each distinct question is asked once, and its answer is recorded. */
export function recordingKernel(): RecordingKernel {
  const asked = new Map<string, { ask(): unknown; answer: unknown }>();
  function answerOnce(key: string, ask: () => unknown): unknown {
    const known = asked.get(key) ?? { ask, answer: ask() };
    asked.set(key, known);
    return known.answer;
  }
  const kernel = kernelOf((kind, { ask }, args) => answerOnce(JSON.stringify([kind, args]), () => ask(...args)));
  // Few nodes route by port. On all other nodes the ports are left out, so that one answer serves thousands.
  const ignoresPorts = () => answerOnce("isRoutedByPort", () => okValue(attempt(isRoutedByPort))) === false;
  return {
    ...kernel,
    routeTo: (address, arrival) =>
      kernel.routeTo(address, arrival && ignoresPorts() ? { ...arrival, sourcePort: 0, destinationPort: 0 } : arrival),
    answersUnchanged: () => asked.values().every(({ ask, answer }) => isDeepStrictEqual(ask(), answer)),
  };
}

function linkIndexTo(address: string, arrival?: Arrival): number | undefined {
  const route = readRoute(address, { arrival });
  return route && (route.linkIndex ?? 0);
}

/** Undefined only where the question cannot be asked. */
function networkOfPod(path: string, inode: number, address: string): PodNetwork | string | undefined {
  return readPodNetwork(path, inode, address);
}

function socketsOfPod(pid: number): PodSockets | undefined {
  return okValue(attempt(() => readPodSockets(pid)));
}
