import { describePorts } from "../../cni/ports.ts";
import type { Stdio } from "../../host/stdio.ts";
import { jsonLine } from "../../host/text.ts";
import type { JournalEvent } from "../../store/formats.ts";
import { problemsOf } from "../../sweep/outcome.ts";
import { toStored } from "../../sweep/stored.ts";
import type { Exporter } from "./exporter.ts";

export type Log = (line: object) => void;

export const logTo =
  (stdio: Stdio, node: string): Log =>
  (line) =>
    stdio.out(jsonLine({ time: new Date().toISOString(), node, ...line }));

/** In this log a line's `code` marks it as a finding, so a reason's code goes by another name. */
const withReasonCode = <Line extends { event: string; code?: string }>({ code, ...line }: Line) => ({
  ...line,
  reasonCode: code,
});

/** Who, which ports and why. The evidence and the rules are in the journal. */
function inShort(decision: JournalEvent) {
  const { event, pod, id } = decision;
  const ports = "ports" in decision ? decision.ports : "forwards" in decision ? decision.forwards : [];
  const why = "reason" in decision ? { reason: decision.reason, code: decision.code } : {};
  return { event, pod, id, hostPorts: describePorts(ports) || undefined, ...why };
}

/** Logs each change, and a state of affairs when it begins, not again each round that it lasts. */
export function logExporter(log: Log, isShort: boolean): Exporter {
  const lineOf = (decision: JournalEvent, trigger = "watch") => ({
    ...withReasonCode(isShort ? inShort(decision) : decision),
    trigger,
  });
  let known = new Set<string>();
  return {
    changed(events) {
      for (const event of events) if (event.event !== "would-remove") log(lineOf(event));
    },
    roundEnded({ outcome, snapshot, journalled }) {
      for (const { version, time, trigger, ...decision } of journalled)
        if (trigger !== "watch") log({ time, ...lineOf(decision, trigger) });

      const { findings = [], unchecked = [] } = snapshot ?? {};
      const lines: { event: string; reason?: string; id?: string }[] = [
        ...problemsOf(outcome).map((trouble) => withReasonCode({ event: "error", ...trouble })),
        ...outcome.warnings.map((trouble) => withReasonCode({ event: "warning", ...trouble })),
        ...outcome.withheld.map((removal) => lineOf({ event: "would-remove", ...toStored(removal) })),
        ...findings.map(({ message, details, evidence, ...finding }) => ({
          ...{ event: "finding", reason: message, ...finding },
          ...(!isShort && { evidence }),
        })),
        ...unchecked.map((reason) => ({ event: "unchecked", reason })),
      ];
      const current = new Map(lines.map((line) => [`${line.event} ${line.id} ${line.reason}`, line]));
      for (const [key, line] of current) if (!known.has(key)) log(line);
      known = new Set(current.keys());
    },
  };
}
