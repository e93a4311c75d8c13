// Reads the ports of CRI-O's sandboxes from their OCI configuration, which CRI-O writes after a sandbox's rules.

import { join } from "node:path";
import * as z from "zod/mini";
import { mappingsFrom, wireMappings } from "../../cni/ports.ts";
import { attempt } from "../../host/failure.ts";
import { namesIn, readDated } from "../../host/files.ts";
import { decode } from "../../host/schema.ts";
import type { SavedPorts } from "../rules.ts";

const DEFAULT_RUN_ROOT = "/run/containers/storage";
const PORT_MAPPINGS = "io.kubernetes.cri-o.PortMappings";

const config = z.object({ annotations: z.object({ [PORT_MAPPINGS]: z.string() }) });

/** The ports of the CRI-O sandboxes among `ids`. A file that is half written, or belongs to podman, is skipped. */
export function readSavedPorts(ids: Set<string>, runRoot = DEFAULT_RUN_ROOT): SavedPorts[] {
  // The directory is named for the storage driver.
  const dirs = namesIn(runRoot).flatMap((name) => (name.endsWith("-containers") ? join(runRoot, name) : []));
  return dirs.flatMap((dir) =>
    namesIn(dir).flatMap((id): SavedPorts[] => {
      const file = ids.has(id) ? readDated(join(dir, id, "userdata/config.json")) : undefined;
      const ports = file && attempt(() => decode(wireMappings, decode(config, file.text).annotations[PORT_MAPPINGS]));
      if (!file || !ports?.ok) return [];
      return [{ writer: "CRI-O", id, addresses: [], mappings: mappingsFrom(ports.value), writtenMs: file.writtenMs }];
    }),
  );
}
