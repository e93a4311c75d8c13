// Calls C library functions through Bun's or Node's FFI, for the system calls that neither runtime exposes.

import { once } from "./collections.ts";
import { attempt } from "./failure.ts";

type CType = "i32" | "i64" | "u64" | "pointer";
type Argument = number | bigint | Buffer | null;
type Functions = Record<string, (...args: Argument[]) => number | bigint>;

/** What `bun:ffi` wraps. Loading that module would add 0.4 ms to every plugin call. */
declare const Bun: {
  FFI: {
    dlopen(path: string, signatures: Record<string, { args: CType[]; returns: CType }>): { symbols: Functions } | Error;
    read: { i32(pointer: number | bigint): number };
  };
};

declare global {
  namespace NodeJS {
    interface Process {
      getBuiltinModule(id: "node:ffi"): {
        dlopen(
          path: string,
          signatures: Record<string, { arguments: CType[]; return: CType }>,
        ): { functions: Functions };
        getInt32(pointer: number | bigint): number;
      };
    }
  }
}

const LIBC = "libc.so.6";
/** The libraries that had these functions before glibc 2.34. The same library names still work in later versions. */
const LIBRARIES: Partial<Record<FunctionName, string>> = {
  dlsym: "libdl.so.2",
  timer_create: "librt.so.1",
  timer_settime: "librt.so.1",
};
const NO_JIT =
  "ledger may not make memory executable here, which it needs to ask the kernel; " +
  "exempt it and the runtime from MemoryDenyWriteExecute, SELinux's deny_execmem or PaX";
const EINTR = 4;
/** The errnos that are expected on a hot path, where loading `node:util` to name them would cost milliseconds. */
const COMMON_ERRORS: Record<number, string> = { 2: "ENOENT", 11: "EAGAIN" };

const SOL_SOCKET = 1;
export const SOCK_CLOEXEC = 0x80000;

/** The return type, then the parameters. */
const SIGNATURES = {
  __errno_location: ["pointer"],
  socket: ["i32", "i32", "i32", "i32"],
  bind: ["i32", "i32", "pointer", "i32"],
  connect: ["i32", "i32", "pointer", "i32"],
  send: ["i64", "i32", "pointer", "u64", "i32"],
  recv: ["i64", "i32", "pointer", "u64", "i32"],
  getsockopt: ["i32", "i32", "i32", "i32", "pointer", "pointer"],
  setsockopt: ["i32", "i32", "i32", "i32", "pointer", "i32"],
  setns: ["i32", "i32", "i32"],
  flock: ["i32", "i32", "i32"],
  memfd_create: ["i32", "pointer", "i32"],
  pipe2: ["i32", "pointer", "i32"],
  fcntl: ["i32", "i32", "i32", "i32"],
  poll: ["i32", "pointer", "u64", "i32"],
  setpriority: ["i32", "i32", "i32", "i32"],
  times: ["i64", "pointer"],
  strdup: ["i64", "pointer"],
  dlsym: ["i64", "pointer", "pointer"],
  timer_create: ["i32", "i32", "pointer", "pointer"],
  timer_settime: ["i32", "u64", "i32", "pointer", "pointer"],
} satisfies Record<string, [CType, ...CType[]]>;
type FunctionName = keyof typeof SIGNATURES;

/** Calls a libc function, and retries on EINTR. Like `node:fs`, throws an error whose `code` names the errno. */
export function libc(name: FunctionName, ...args: Argument[]): number {
  const call = functionOf(name);
  const address = errnoAddress();
  for (;;) {
    const result = call(...args);
    const errno = ffi().intAt(address);
    if (Number(result) !== -1) return Number(result);
    if (errno !== EINTR) throw systemError(name, errno);
  }
}

export function systemError(what: string, errno: number): Error {
  const code = COMMON_ERRORS[errno] ?? process.getBuiltinModule("node:util").getSystemErrorName(-errno);
  return Object.assign(new Error(`${what} failed with ${code}`), { code, errno });
}

export function socketOption(socket: number, option: number, bytes: number): Buffer {
  const value = Buffer.alloc(bytes);
  libc("getsockopt", socket, SOL_SOCKET, option, value, int32(bytes));
  return value;
}

/** Little-endian, like both architectures that we build for. */
export function int32(value: number): Buffer {
  const bytes = Buffer.alloc(4);
  bytes.writeInt32LE(value);
  return bytes;
}

const ffi = once(() => {
  if (process.versions.bun) {
    const bind = (library: string, name: FunctionName, returns: CType, args: CType[]) => {
      const opened = Bun.FFI.dlopen(library, { [name]: { args, returns } });
      if (opened instanceof Error) throw opened;
      return opened.symbols;
    };
    return { bind, intAt: Bun.FFI.read.i32 };
  }
  const { dlopen, getInt32 } = process.getBuiltinModule("node:ffi");
  const bind = (library: string, name: FunctionName, returns: CType, args: CType[]) =>
    dlopen(library, { [name]: { arguments: args, return: returns } }).functions;
  return { bind, intAt: getInt32 };
});

const bound: Functions = {};

/** Each function is bound at its first use, because binding takes longer than any of these calls. */
function functionOf(name: FunctionName): Functions[string] {
  const [returns, ...args] = SIGNATURES[name];
  if (!bound[name]) {
    const binding = attempt(() => ffi().bind(LIBRARIES[name] ?? LIBC, name, returns, args));
    if (!binding.ok) {
      const { message } = binding.error;
      throw new Error(/JIT|executable memory/i.test(message) ? NO_JIT : message);
    }
    Object.assign(bound, binding.value);
  }
  if (!bound[name]) throw new Error(`${LIBC} has no ${name}`);
  return bound[name];
}

const errnoAddress = once(() => functionOf("__errno_location")());
