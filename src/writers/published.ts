// What a writer's daemon says about the ports that it publishes. Such a writer's rules name no container, so they are
// judged by this answer, in verdict/witnesses/daemon.ts.

import * as z from "zod/mini";
import { addressSchema } from "../cni/address.ts";
import { podSchema } from "../cni/names.ts";
import { mappingSchema } from "../cni/ports.ts";
import { type Infer, texts } from "../host/schema.ts";

/** One container on one bridge. It exists from before the container's rules are written until they are deleted. */
const endpointSchema = () =>
  z.object({
    id: z.string(),
    pod: z.optional(podSchema()),
    network: z.string(),
    bridge: z.string(),
    addresses: z.array(addressSchema()),
    /** All that its container publishes, on whichever endpoint. Undefined while the container starts or stops. */
    mappings: z.optional(z.array(mappingSchema())),
  });
export type BridgeEndpoint = Infer<typeof endpointSchema>;

export const publishedSchema = () =>
  z.object({
    writer: z.string(),
    bridges: texts(),
    endpoints: z.array(endpointSchema()),
    /** False if it is told to write no rules, or none that ledger judges. */
    writesRules: z.boolean(),
    /** A proxy on the host serves each port too, even without its rule. */
    hasProxy: z.boolean(),
  });
export type Published = Infer<typeof publishedSchema>;
