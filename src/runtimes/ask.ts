import { attempt, messageOf } from "../host/attempt.ts";
import { readVantage, secondsSince } from "../host/clock.ts";
import { shortHash } from "../host/hash.ts";
import { hungSockets } from "../store/notes.ts";
import { type RuntimeAnswer, WrongProtocol } from "./sandbox.ts";
import type { Endpoint } from "./sockets.ts";

const HUNG_SOCKET_REST_SECONDS = 30;

export interface AskOptions {
  timeoutMs: number;
  /** Where plugin calls note a socket that hung, so that the following pods do not each wait for it. */
  rememberIn?: string;
}

/** One list call to each runtime, all at once. Never rejects: a failure is an answer of its own. */
export function askRuntimes(endpoints: Endpoint[], options: AskOptions): Promise<RuntimeAnswer[]> {
  return Promise.all(endpoints.map((endpoint) => ask(endpoint, options)));
}

async function ask(endpoint: Endpoint, { timeoutMs, rememberIn }: AskOptions): Promise<RuntimeAnswer> {
  const { socket, runtime } = endpoint;
  const [now, key] = [readVantage(), shortHash(socket, 16)];
  const hung = rememberIn && hungSockets.read(rememberIn, key);
  if (hung && secondsSince(hung, now) < HUNG_SOCKET_REST_SECONDS) {
    return { socket, runtime, outcome: "failed", why: "timed out a moment ago, so it was not asked again" };
  }
  try {
    return await withTimeout(timeoutMs, (signal) => list(endpoint, signal, now.uptime));
  } catch (error) {
    // The note only saves time, so a disk that does not take it is no matter.
    if (error instanceof TimedOut && rememberIn) attempt(() => hungSockets.write(rememberIn, key, { ...now, socket }));
    return { socket, runtime, outcome: "failed", why: messageOf(error) };
  }
}

async function list(endpoint: Endpoint, signal: AbortSignal, uptime: number): Promise<RuntimeAnswer> {
  const { socket, runtime, protocol } = endpoint;
  const viaCri = async (): Promise<RuntimeAnswer> => {
    const { listSandboxes } = await import("./cri.ts");
    return {
      socket,
      runtime,
      outcome: "listed",
      protocol: "cri",
      uptime,
      sandboxes: await listSandboxes(socket, signal),
    };
  };
  const viaDocker = async (): Promise<RuntimeAnswer> => {
    const { listContainers } = await import("./docker.ts");
    const sandboxes = await listContainers(socket, signal);
    if (sandboxes === "podman") return { socket, runtime: "podman", outcome: "ignored", why: "its list can hang" };
    return { socket, runtime: "Docker", outcome: "listed", protocol: "docker", uptime, sandboxes };
  };
  if (protocol === "docker") return viaDocker();
  return viaCri().catch((criFailure: unknown) => {
    if (protocol === undefined) return viaDocker().catch((failure: unknown) => neither(criFailure, failure));
    if (!(criFailure instanceof WrongProtocol)) throw criFailure;
    return { socket, runtime, outcome: "ignored", why: "it does not serve CRI" };
  });
}

function neither(cri: unknown, docker: unknown): never {
  if (docker instanceof TimedOut || messageOf(cri) === messageOf(docker)) throw docker;
  throw new Error(`as CRI: ${messageOf(cri)}; as Docker: ${messageOf(docker)}`);
}

class TimedOut extends Error {}

export async function withTimeout<Value>(milliseconds: number, call: (signal: AbortSignal) => Promise<Value>) {
  const controller = new AbortController();
  const timer = setTimeout(
    () => controller.abort(new TimedOut(`timed out after ${Math.round(milliseconds)} ms`)),
    milliseconds,
  );
  try {
    return await call(controller.signal);
  } finally {
    clearTimeout(timer);
  }
}
