// The schema of parsed rules in snapshot format 1. It is frozen: if the types in rules.ts change, convert here.
//
// A snapshot also has the raw listings, but they are read later than its evidence. Judging them would mark a pod that
// started in between as stale.

import * as z from "zod/mini";
import { addressSchema, familySchema } from "../cni/address.ts";
import { forwardSchema } from "../cni/ports.ts";
import { mapOf, maybeFlag, maybeText, texts } from "../host/schema.ts";
import { placedRuleSchema } from "../store/formats.ts";
import { backendSchema } from "../store/record.ts";
import {
  type NetworkJump,
  type Rule,
  type RuleGroup,
  type RuleReading,
  type Table,
  type UnreadTable,
  writerSchema,
} from "./rules.ts";

/** Requires a schema for every field of `Type`, so that a field added to the type is a compile error here. */
const schemaFor = <Type>(shape: { [Key in keyof Required<Type>]: z.ZodMiniType<Type[Key]> }) =>
  z.object(shape) as unknown as z.ZodMiniType<Type>;

export function ruleReadingSchema() {
  const tableRef = { writer: writerSchema(), backend: backendSchema(), family: familySchema() };
  const rule = {
    ...placedRuleSchema().shape,
    role: z.enum(["jump", "dnat", "helper"]),
    address: z.optional(addressSchema()),
    forward: z.optional(forwardSchema()),
    ports: z.optional(texts()),
    conditions: maybeText(),
    isCutOff: maybeFlag(),
    isProxied: maybeFlag(),
  };
  const group = schemaFor<RuleGroup>({
    ...tableRef,
    purpose: z.enum(["hostport", "masquerade"]),
    chain: maybeText(),
    fingerprint: maybeText(),
    id: maybeText(),
    network: maybeText(),
    salts: z.optional(texts()),
    target: z.optional(addressSchema()),
    isShared: maybeFlag(),
    bridge: maybeText(),
    movedTo: z.optional(addressSchema()),
    idPrefix: maybeText(),
    rules: z.array(schemaFor<Rule>({ ...rule, via: z.optional(z.object(rule)) })),
    doubts: texts(),
  });
  const networkJump = schemaFor<NetworkJump>({
    ...placedRuleSchema().shape,
    id: maybeText(),
    network: maybeText(),
    leadsTo: z.array(z.int()),
  });
  const table = schemaFor<Table>({
    ...tableRef,
    groups: z.array(group),
    missingSharedRules: texts(),
    foreign: texts(),
    unclear: mapOf(z.string()),
    isIncompatible: maybeFlag(),
    networkJumps: z.optional(z.array(networkJump)),
    shared: z.record(z.string(), texts()),
  });
  const unread = schemaFor<UnreadTable>({
    backend: z.optional(backendSchema()),
    family: z.optional(familySchema()),
    why: z.string(),
  });
  return schemaFor<RuleReading>({ tables: z.array(table), failures: z.array(unread) });
}
