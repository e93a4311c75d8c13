/** By Debian's and OCI's name for each. */
export const ARCHITECTURES = {
  amd64: {
    npm: "x64",
    gnu: "x86_64",
    loader: "ld-linux-x86-64.so.2",
    /** The baseline build runs on CPUs without AVX2. */
    bun: { name: "@oven/bun-linux-x64-baseline", target: "bun-linux-x64-baseline" },
  },
  arm64: {
    npm: "arm64",
    gnu: "aarch64",
    loader: "ld-linux-aarch64.so.1",
    bun: { name: "@oven/bun-linux-aarch64", target: "bun-linux-arm64" },
  },
};
export type Architecture = keyof typeof ARCHITECTURES;

export const ALL_ARCHITECTURES = Object.keys(ARCHITECTURES) as Architecture[];

/** package.json admits no third. */
export const HOST: Architecture = process.arch === "arm64" ? "arm64" : "amd64";
