import { writerOf } from "../../trace/describe.ts";
import { needing } from "../snapshot.ts";

/** Writers that keep hostPort rules of their own, which we neither judge nor change. */
const UNMANAGED = ["netavark", "CRI-O or kubenet"];

export const checkOtherWriters = needing(["natEntries"], (_, { natEntries }) =>
  [...Map.groupBy(natEntries, (name) => writerOf([{ place: name, text: "" }]))]
    .filter(([writer]) => UNMANAGED.includes(writer))
    .map(([writer, evidence]) => ({
      note: "other-writer",
      message: `${writer} keeps hostPort rules here, which ledger does not judge`,
      evidence,
    })),
);
