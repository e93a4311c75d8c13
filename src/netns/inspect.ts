import { attemptAsync, okValue } from "../host/failure.ts";
import { birthAt, daemonAt, inodeAt, ownPidNamespace } from "./identity.ts";
import { readLink } from "./links.ts";

/** What an ADD notes of its sandbox and of its caller, so that a later sweep can recognise them. */
export async function inspectSandbox(path: string, hostLink?: string) {
  const link = hostLink ? readLink(hostLink) : undefined;
  const inode = inodeAt(path);
  // A veth identifies its namespace by itself, so only a pod without one pays for the cookie.
  const needsCookie = inode !== undefined && link?.peerNetnsId === undefined;
  const cookie = needsCookie ? await attemptAsync(async () => (await import("./enter.ts")).cookieAt(path)) : undefined;
  return {
    netns: { path, inode, birth: birthAt(path), cookie: okValue(cookie) },
    link: link && { name: link.name, index: link.index },
    pidNamespace: ownPidNamespace(),
    caller: daemonAt(process.ppid),
  };
}
