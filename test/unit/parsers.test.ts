// Properties of every parser of outside text: no crash, and no removal from what was not fully understood.

import { BlockList } from "node:net";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { canonicalAddress, familyOf, inSubnets } from "../../src/cni/address.ts";
import { parseCacheFile } from "../../src/cni/cache.ts";
import { decodeDocument } from "../../src/cni/document.ts";
import { parseArgs } from "../../src/cni/names.ts";
import { failsTheCall } from "../../src/cni/protocol.ts";
import { attempt } from "../../src/host/failure.ts";
import { attribute, attributesIn } from "../../src/host/netlink.ts";
import { parseListing } from "../../src/netfilter/iptables/listing.ts";
import { parseNetnsMounts } from "../../src/netns/namespaces.ts";
import { decodeSandboxes } from "../../src/runtimes/cri.ts";
import { parseRecordFile } from "../../src/store/records.ts";
import { removalCommands } from "../../src/writers/iptables-commands.ts";
import { GRAMMAR, parseTable } from "../../src/writers/portmap/iptables.ts";
import { shapeOf as nftShapeOf } from "../../src/writers/portmap/nftables.ts";
import { planForEmptyNode } from "../support/evidence.ts";
import { protobuf } from "../support/grpc.ts";
import { restoreInputFor } from "../support/litter.ts";
import { chainOf } from "../support/pods.ts";
import { sampleRecordText } from "../support/samples.ts";
import { LONG, SEED, sized } from "../support/sizes.ts";

const holds = (...args) => fc.assert(fc.property(...args), { seed: SEED, numRuns: sized(1000, 30_000) });

const anyText = fc.string({ unit: "binary" });
const nasty = fc.oneof(
  fc.constantFrom("\n", '"', "\\", " ", "\0", "\r", " -F ", "\n-F\n", "COMMIT", " ! ", "-j ", "9"),
  anyText,
);
/** `text` with one stretch of it replaced. */
const damaged = (text) =>
  fc
    .tuple(fc.nat(text.length), fc.nat(6), nasty)
    .map(([at, length, junk]) => text.slice(0, at) + junk + text.slice(at + length));

describe("iptables rule lines", LONG, () => {
  const pod = { id: "e96c642e169acf78", address: "10.50.0.2", ports: [80] };
  const sound = restoreInputFor([pod]);
  const planOf = (text) => planForEmptyNode(parseTable("iptables-nft", "ipv4", parseListing(text)));

  test("the undamaged text is planned for removal whole", () => {
    expect(removalCommands(GRAMMAR, planOf(sound)[0].tables)).toHaveLength(5);
  });

  test("whatever is planned from damaged text deletes only the owner's own, listed lines", () => {
    holds(damaged(sound), (text) => {
      const listed = text.split("\n").map((line) => line.trimEnd());
      for (const command of removalCommands(
        GRAMMAR,
        planOf(text).flatMap(({ tables }) => tables),
      )) {
        expect(command).toMatch(
          new RegExp(`^(-X ${chainOf(pod)}|-D ${chainOf(pod)} [ -~]+|-D CNI-HOSTPORT-DNAT [ -~]+ -j ${chainOf(pod)})$`),
        );
        if (command.startsWith("-D")) expect(listed).toContain(command.replace("-D", "-A"));
      }
    });
  });

  test("any other line in the owner's chain stops its removal", () => {
    holds(fc.string({ minLength: 1 }), (spec) => {
      fc.pre(spec.trim() !== "");
      expect(planOf(sound.replace("COMMIT", () => `-A ${chainOf(pod)} ${spec}\nCOMMIT`))).toEqual([]);
    });
  });

  test("no comment can pass for a rule", () => {
    holds(nasty, nasty, (before, after) => {
      const comment = `${before}\n${sound}${after}`.replace(/["\\']/g, "\\$&");
      expect([...parseListing(`-A OUTPUT -m comment --comment "${comment}" -j RETURN\n`).keys()]).toEqual(["OUTPUT"]);
    });
  });

  test("a journal entry that was tampered with never becomes a command", () => {
    const [cut] = planOf(sound)[0].tables;
    holds(fc.constantFrom(...cut.rules), fc.constantFrom("\n-F", " -t filter\n", "\nCOMMIT"), (rule, injection) => {
      for (const field of ["text", "chain"]) {
        expect(() =>
          removalCommands(GRAMMAR, [{ ...cut, rules: [{ ...rule, [field]: rule[field] + injection }] }]),
        ).toThrow("no plugin writes");
      }
    });
  });
});

test("an nftables rule with any further statement or key is not understood", LONG, () => {
  const port = { match: { op: "==", left: { payload: { protocol: "tcp", field: "dport" } }, right: 80 } };
  const dnat = { addr: "10.42.0.2", port: 80 };
  expect(nftShapeOf("hostports", [port, { dnat }], "id").text).toBe('tcp dport 80 dnat to 10.42.0.2:80 comment "id"');
  holds(fc.jsonValue(), fc.nat(2), (extra, at) => {
    expect(nftShapeOf("hostports", [port, { dnat }].toSpliced(at, 0, extra), "id")).toBeUndefined();
    expect(nftShapeOf("hostports", [port, { dnat: { ...dnat, flags: extra } }], "id")).toBeUndefined();
  });
});

test("a record that is cut short is corrupt, and a damaged one is never half read", LONG, () => {
  const text = sampleRecordText().trimEnd();
  holds(fc.nat(text.length - 1), (length) => {
    expect(parseRecordFile("", text.slice(0, length)).state).toBe("corrupt");
  });
  holds(damaged(text), (written) => {
    const { state, record } = parseRecordFile("", written);
    if (state === "good") expect(JSON.parse(written)).toMatchObject(JSON.parse(JSON.stringify(record)));
  });
});

describe("what the kernel shows", LONG, () => {
  test("an address is in a subnet exactly when Node's own test says so", () => {
    const pair = (address, bits) =>
      fc.tuple(address.map(canonicalAddress), address.map(canonicalAddress), fc.nat(bits));
    const ipv6 = fc.ipV6().filter((address) => !canonicalAddress(address).startsWith("::ffff:"));
    holds(fc.oneof(pair(fc.ipV4(), 32), pair(ipv6, 128)), ([address, base, length]) => {
      const reference = new BlockList();
      const family = familyOf(base);
      reference.addSubnet(base, length, family);
      const isInside = inSubnets([`${base}/${length}`]);
      expect([isInside(address), isInside(base)]).toEqual([reference.check(address, family), true]);
    });
  });

  test("a netlink attribute is found among others, and one that is cut short is an error", () => {
    holds(fc.array(fc.uint8Array()), fc.uint8Array({ minLength: 1 }), (others, bytes) => {
      const payload = Buffer.concat([
        ...others.map((other) => attribute(1, Buffer.from(other))),
        attribute(2, Buffer.from(bytes)),
      ]);
      expect(attributesIn(payload, 0, [2])).toEqual([Buffer.from(bytes)]);
      expect(() => attributesIn(payload.subarray(0, -4), 0, [2])).toThrow();
    });
  });

  test("a mount is found whatever its path", () => {
    holds(anyText, fc.nat(), (name, inode) => {
      const escaped = name.replace(/[ \t\n\\]/g, (char) => `\\${char.charCodeAt(0).toString(8).padStart(3, "0")}`);
      expect(parseNetnsMounts(`36 25 0:4 net:[${inode}] /run/${escaped} rw shared:1 - nsfs nsfs rw\n`)).toEqual([
        { inode, path: `/run/${name}` },
      ]);
    });
  });

  test("other text yields nothing", () => {
    holds(anyText, (text) => {
      expect([parseNetnsMounts(text), parseCacheFile(text)]).toEqual([[], undefined]);
    });
  });
});

test("CNI_ARGS gives the pod's name among any other pairs", LONG, () => {
  const word = fc.string({ minLength: 1 }).filter((text) => !text.includes(";"));
  holds(anyText, word, (junk, name) => {
    expect(parseArgs(junk)).toEqual({ pod: undefined, criSandbox: false });
    expect(parseArgs(`${junk};K8S_POD_NAME=${name};${junk}`).pod.name).toBe(name);
  });
});

test("stdin yields prevResult's own text, or the specification's error", LONG, () => {
  const object = fc.dictionary(anyText, fc.jsonValue({ maxDepth: 4 }));
  holds(object, object, fc.nat(2), (others, prevResult, indent) => {
    const { prevResultText } = decodeDocument(
      Buffer.from(JSON.stringify({ ...others, prevResult, after: others }, undefined, indent)),
    );
    expect(JSON.stringify(JSON.parse(prevResultText))).toBe(JSON.stringify(prevResult));
  });
  holds(damaged('{"name":"a","prevResult":{"ips":[]}}'), (text) => {
    try {
      decodeDocument(Buffer.from(text));
    } catch (error) {
      expect(failsTheCall(error)).toBe(true);
    }
  });
});

test("a CRI reply that is cut inside a sandbox is an error, never a shorter list", LONG, () => {
  const reply = protobuf({ 1: { 1: "abcdef", 2: { 1: "web", 3: "default" }, 3: 1, 4: 1_700_000_000 } });
  holds(fc.integer({ min: 1, max: reply.length - 1 }), (length) => {
    expect(attempt(() => decodeSandboxes(reply.slice(0, length))).ok).toBe(false);
  });
});
