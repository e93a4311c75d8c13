import fc from "fast-check";

export const isSoak = Boolean(process.env.LEDGER_SOAK);

/** A quick size for `npm test`, and a long one for `npm run soak`. */
export const sized = (quick, soak) => (isSoak ? soak : quick);

export const LONG = { timeout: sized(300_000, 7_200_000) };

export const SEED = Number(process.env.LEDGER_SEED ?? 1);

/** Figures for docs/design/promises.md, from the soak or from a chosen seed. */
export const reportFigures = (text) => (isSoak || process.env.LEDGER_SEED) && console.log(`seed ${SEED}: ${text}`);

/** The same few numbers for the same seed. */
export const seeded = (seed, amount) => fc.sample(fc.noBias(fc.nat()), { seed, numRuns: amount });
