import { attempt } from "./failure.ts";
import { libc } from "./libc.ts";

const PRIO_PROCESS = 0;
const NICE = -15;

/** For a process that many others wait for, and that they must not starve. Children inherit it. If we may not, no matter. */
export const raisePriority = (): void => void attempt(() => libc("setpriority", PRIO_PROCESS, 0, NICE));
