import type { Stdio } from "../../host/stdio.ts";
import { jsonLine } from "../../host/text.ts";
import { problemsOf } from "../../sweep/outcome.ts";
import { toStored } from "../../sweep/stored.ts";
import type { Exporter } from "./exporter.ts";

export type Log = (line: object) => void;

export const logTo =
  (stdio: Stdio): Log =>
  (line) =>
    stdio.out(jsonLine({ time: new Date().toISOString(), ...line }));

/** In this log a line's `code` marks it as a finding, so a reason's code goes by another name. */
const withReasonCode = <Line extends { event: string; code?: string }>({ code, ...line }: Line) => ({
  ...line,
  reasonCode: code,
});

/** Logs each change, and a state of affairs when it begins, not again each round that it lasts. */
export function logExporter(log: Log): Exporter {
  let known = new Set<string>();
  return {
    changed(events) {
      for (const event of events) if (event.event !== "would-remove") log(withReasonCode(event));
    },
    roundEnded({ outcome, snapshot }) {
      const { findings = [], unchecked = [] } = snapshot ?? {};
      const lines: { event: string; reason: string; id?: string }[] = [
        ...problemsOf(outcome).map((trouble) => withReasonCode({ event: "error", ...trouble })),
        ...outcome.warnings.map((trouble) => withReasonCode({ event: "warning", ...trouble })),
        ...outcome.withheld.map((removal) => withReasonCode({ event: "would-remove", ...toStored(removal) })),
        ...findings.map(({ message, details, ...finding }) => ({ event: "finding", reason: message, ...finding })),
        ...unchecked.map((reason) => ({ event: "unchecked", reason })),
      ];
      const current = new Map(lines.map((line) => [`${line.event} ${line.id} ${line.reason}`, line]));
      for (const [key, line] of current) if (!known.has(key)) log(line);
      known = new Set(current.keys());
    },
  };
}
