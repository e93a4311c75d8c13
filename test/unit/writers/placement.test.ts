import fc from "fast-check";
import { expect, test } from "vitest";
import { chainCursor } from "../../../src/writers/placement.ts";
import { SEED } from "../../support/sizes.ts";

const text = fc.constantFrom(..."abcdefgh");
const rule = fc.record({ text, before: fc.option(text, { nil: undefined }), position: fc.nat(10) });

test("a cursor finds the places that a search of the whole chain finds, in any order of moves and insertions", () => {
  fc.assert(
    fc.property(fc.array(text), fc.array(rule), (present, rules) => {
      const chain = [...present];
      const cursor = chainCursor(present.map((each) => ({ text: each })));
      for (const each of rules) {
        const anchor = chain.indexOf(each.before);
        const to = anchor === -1 ? Math.min(Math.max(each.position - 1, 0), chain.length) : anchor;
        const from = chain.indexOf(each.text);
        const isAhead = from !== -1 && from < to;
        expect([cursor.seek(each), cursor.next()?.text, cursor.has(each.text), cursor.hasAhead(each.text)]).toEqual([
          to,
          chain[to],
          from !== -1,
          isAhead,
        ]);
        if (isAhead) continue;
        if (from !== -1) chain.splice(from, 1);
        cursor.delete(each.text);
        chain.splice(to, 0, each.text);
        cursor.insert(each.text);
      }
    }),
    { seed: SEED, numRuns: 500 },
  );
});
