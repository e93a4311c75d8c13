// `install` has each copy of the plugin run this, since one that starts may yet be unable to do anything.

import { isWhole, ownFiles } from "../host/own-binary.ts";
import { exitTimer } from "../host/watchdog.ts";
import { readLinks } from "../netns/links.ts";

export function verify(): string {
  if (!isWhole(ownFiles().binary))
    throw new Error("this binary is damaged or cut short: it does not have its checksum");
  // Every call needs both, and neither needs root.
  exitTimer();
  readLinks();
  return "This binary is whole, and can work here.";
}
