import { closeSync } from "node:fs";
import { tolerate } from "./failure.ts";
import { O_CLOEXEC } from "./files.ts";
import { libc } from "./libc.ts";

const F_SETFL = 4;
const F_SETOWN = 8;
const F_SETSIG = 10;
const O_ASYNC = 0x2000;
const SIGKILL = 9;

/**
 * Ties a process group to us: the kernel kills it when we end in any way, or call the returned function.
 *
 * An orphan would write a batch that nobody checks afterwards. PR_SET_PDEATHSIG needs code of ours in the child, and
 * misses what a wrapper script starts. But when one end of a pipe closes, the kernel signals the owner of the other.
 */
export function tether(group: number): () => void {
  const pipe = Buffer.alloc(8);
  libc("pipe2", pipe, O_CLOEXEC);
  // Both, since either may be the first to close.
  const ends = [pipe.readInt32LE(0), pipe.readInt32LE(4)];
  for (const end of ends) {
    tolerate(["ESRCH"], () => libc("fcntl", end, F_SETOWN, -group));
    libc("fcntl", end, F_SETSIG, SIGKILL);
    libc("fcntl", end, F_SETFL, O_ASYNC);
  }
  return () => ends.forEach(closeSync);
}
