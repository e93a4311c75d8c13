// The programs that write port rules. Each has a folder here, and a row in this table.

import type { WriterName } from "../store/record.ts";
import { crio } from "./crio/writer.ts";
import { netavark } from "./netavark/writer.ts";
import type { PortWriter } from "./port-writer.ts";
import { portmap } from "./portmap/writer.ts";

export const WRITERS: Record<WriterName, PortWriter> = { portmap, netavark, "CRI-O": crio };

export const isByPlugin = ({ writer }: { writer: WriterName }): boolean => WRITERS[writer].isPlugin;

export const PORT_PLUGIN = portmap;
