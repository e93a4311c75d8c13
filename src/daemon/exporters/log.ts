// The JSON lines that `watch` and `uninstall --stay` write to stdout.

import { describePorts } from "../../cni/ports.ts";
import { attempt } from "../../host/failure.ts";
import type { Stdio } from "../../host/stdio.ts";
import { count, jsonLine } from "../../host/text.ts";
import type { JournalEvent } from "../../store/formats.ts";
import { withheldEventsIn } from "../../sweep/journalling.ts";
import type { Exporter } from "./exporter.ts";

/** How long a write waits for a slow reader of stdout. After a lost line, writes do not wait until one succeeds. */
const READER_PATIENCE_MS = 1000;

export interface Log {
  /** Never throws, because the sweeps matter more than their log, and the journal has every decision. */
  write(line: object): void;
  /** Why the last line was lost. */
  trouble(): string | undefined;
}

export function logTo(stdio: Stdio, node: string): Log {
  const format = (line: object) => jsonLine({ time: new Date().toISOString(), node, ...line });
  let lost: { lines: number; why: string } | undefined;
  return {
    write(line) {
      // The leading line break ends any partial line that the failed write has left.
      const gap = lost && `\n${format({ event: "warning", reason: `lost ${count(lost.lines, "line")}: ${lost.why}` })}`;
      const written = attempt(() => stdio.outWithin(lost ? 0 : READER_PATIENCE_MS, `${gap ?? ""}${format(line)}`));
      lost = written.ok ? undefined : { lines: (lost?.lines ?? 0) + 1, why: written.error.message };
    },
    trouble: () => lost && `cannot write the log: ${lost.why}`,
  };
}

/** Logs each change. A finding, an error or another lasting state is logged only in the round in which it begins. */
export function logExporter({ write, trouble }: Log): Exporter {
  let known = new Set<string>();
  return {
    trouble,
    changed(events) {
      for (const event of events) if (!event.event.startsWith("would-")) write(lineOf(event));
    },
    roundEnded({ results, problems, warnings, status, journalled }) {
      for (const entry of journalled)
        if (entry.trigger !== "watch") write({ time: entry.time, ...lineOf(entry, entry.trigger) });

      const { findings = [], unchecked = [], protection } = status ?? {};
      const isSweepOnly = protection && protection.state !== "protected" && protection.state !== "unprotected";
      const lines: { event: string; reason?: string; id?: string }[] = [
        ...problems.map(({ code, message }) => ({ event: "error", reason: message, reasonCode: code })),
        ...warnings.map(({ code, message }) => ({ event: "warning", reason: message, reasonCode: code })),
        ...(isSweepOnly ? [{ event: "no-entry", reason: protection.reason }] : []),
        ...withheldEventsIn(results).map((event) => lineOf(event)),
        ...findings.map(({ message, details, evidence, forwards, ...rest }) => ({
          event: "finding",
          reason: message,
          ...rest,
        })),
        ...unchecked.map((reason) => ({ event: "unchecked", reason })),
      ];
      const current = new Map(lines.map((line) => [`${line.event} ${line.id} ${line.reason}`, line]));
      for (const [key, line] of current) if (!known.has(key)) write(line);
      known = new Set(current.keys());
    },
  };
}

/** In this log `code` marks a finding, so a reason's code is called `reasonCode`. */
function lineOf(decision: JournalEvent, trigger = "watch") {
  const { event, pod, id } = decision;
  const forwards = "forwards" in decision ? decision.forwards : [];
  const ports = "ports" in decision ? decision.ports : forwards;
  const why = "reason" in decision ? { reason: decision.reason, reasonCode: decision.code } : {};
  const hostPorts = "hostPorts" in decision ? decision.hostPorts.join(", ") : describePorts(ports);
  const seconds = "seconds" in decision ? decision.seconds : undefined;
  return { event, pod, id, hostPorts: hostPorts || undefined, ...why, seconds, trigger };
}
