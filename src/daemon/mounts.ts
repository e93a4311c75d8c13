// A pod sees the node's root read-only, with the CNI directories mounted writable on top. Such a mount goes when its
// directory is deleted, and what is made in its place is read-only here. Only a new container gets it mounted again.

import { accessSync, constants } from "node:fs";
import { dirname } from "node:path";
import { hasCode } from "../host/failure.ts";
import { ABSENT } from "../host/files.ts";
import type { Env } from "../sweep/env.ts";

/** For one that does not exist, whether it could not be made. */
function isReadOnly(dir: string): boolean {
  try {
    accessSync(dir, constants.W_OK);
    return false;
  } catch (error) {
    return hasCode(error, ...ABSENT) ? isReadOnly(dirname(dir)) : hasCode(error, "EROFS");
  }
}

/** One that was read-only from the start does not count, since a restart would not help. */
export function trackMounts() {
  const writable = new Set<string>();
  return {
    note({ cni, settings }: Env): void {
      const { confDir, binDirs } = cni();
      for (const dir of [settings.dataDir, confDir, ...binDirs]) if (!isReadOnly(dir)) writable.add(dir);
    },
    lost: (): string | undefined => [...writable].find(isReadOnly),
  };
}
