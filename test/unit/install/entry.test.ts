import { expect, test } from "vitest";
import { PLAIN_ENTRY, revertEntries, withEntry, withoutEntry } from "../../../src/install/entry.ts";

const portmap = { capabilities: { portMappings: true }, type: "portmap" };
const main = { type: "flannel", delegate: { plugins: [{ type: "portmap" }], note: '"type": "ledger" ]}' } };
const conflist = { plugins: [main, portmap, { type: "bandwidth" }], name: "cbr0" };

test.each([
  ["on one line", JSON.stringify(conflist)],
  ["with spaces and a final newline", `${JSON.stringify(conflist, undefined, 4)}\n`],
  ["with tabs and CRLF", JSON.stringify(conflist, undefined, "\t").replaceAll("\n", "\r\n")],
  ["with leading commas", JSON.stringify(conflist, undefined, 1).replace(/,\n( *)/g, "\n$1, ")],
  ["with an escape in the type", JSON.stringify(conflist).replaceAll("portmap", "port\\u006dap")],
])("a conflist saved %s gets the entry after portmap, and its bytes back", (_, text) => {
  const edited = withEntry(text, PLAIN_ENTRY);
  expect(JSON.parse(edited)).toEqual({ ...conflist, plugins: conflist.plugins.toSpliced(2, 0, PLAIN_ENTRY) });
  expect(/[^\r]\n/.test(edited)).toBe(/[^\r]\n/.test(text));
  expect([withEntry(edited, PLAIN_ENTRY), withoutEntry(edited)]).toEqual([edited, text]);
});

test("entries that are misplaced or doubled become one, after portmap", () => {
  const text = JSON.stringify({ plugins: [{ type: "ledger" }, main, { type: "ledger" }, portmap] });
  const entry = { type: "ledger", dataDir: "/données" };
  expect(JSON.parse(withEntry(text, entry)).plugins).toEqual([main, portmap, entry]);
});

test("an edit is taken back from a file that has been rewritten since, unless its entry is another by now", () => {
  const latin1 = (value) => Buffer.from(JSON.stringify(value, undefined, 2)).toString("latin1");
  const chainWith = (...entries) => ({ name: "cbr0", plugins: [portmap, ...entries] });
  const multus = (...entries) => ({ name: "multus", type: "multus", delegates: [chainWith(...entries)] });
  const meshed = (...entries) => ({ name: "multus", plugins: [multus(...entries), { type: "linkerd-cni" }] });
  const [old, written, later] = ["/données", "/b", "/c"].map((dataDir) => ({ type: "ledger", dataDir }));
  const reverted = (before, now) => JSON.parse(revertEntries(latin1(before), latin1(now), latin1(multus(written))));
  expect(reverted(multus(), meshed(written))).toEqual(meshed());
  expect(reverted(multus(old), meshed(written))).toEqual(meshed(old));
  expect(reverted(multus(old), meshed(later))).toEqual(meshed(later));
});
