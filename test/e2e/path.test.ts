// The path of a packet, against the kernel.

import { expect, test } from "vitest";
import { useNode } from "../support/fixture.ts";
import { IPSETS, randomReplies, randomRouting, randomRules, replyLinks } from "../support/random-rules.ts";
import { LONG, reportFigures, SEED, sized } from "../support/sizes.ts";
import { connectClient } from "../support/traffic.ts";

const LOAD = `cd /run/rules; for program in ip*; do "$program" <"$program"; done; nft -f nft; conntrack -F 2>/dev/null`;

test("in random rule sets, no answer differs from what real traffic does", LONG, async () => {
  const node = await useNode({ dualStack: true });
  const web = await node.startPod("web", { ports: ["8080:80", "53/udp", "127.0.0.1@9000:80"] });
  const other = await node.startPod("other");
  const inPod = connectClient(node, other);
  const onHost = connectClient(node, { isOnHost: true });
  const linesOf = async (save) =>
    (await node.must([save, "-t", "nat"])).split("\n").filter((line) => /^(-A|:CNI)/.test(line));
  const nat = { ipv4: await linesOf("iptables-save"), ipv6: await linesOf("ip6tables-save") };

  await node.must(["ipset", "restore"], { input: IPSETS });
  await node.must(["sh", "-ec", replyLinks(web.netns)]);

  const sets = sized(25, 2000);
  const tally = { reaches: 0, "does not": 0, "cannot tell": 0 };
  const wrong = [];
  let behindRouting = 0;
  for (let set = 0; set < sets && wrong.length < 5; set++) {
    const rules = randomRules(SEED * 1_000_000 + set, nat);
    for (const [program, input] of Object.entries(rules)) node.write(`/run/rules/${program}`, input);
    await node.must(["sh", "-ec", LOAD]);
    await node.must(["sh", "-ec", randomRouting(SEED * 1_000_000 + set)]);
    await node.must(["sh", "-ec", randomReplies(SEED * 1_000_000 + set, web.netns)]);
    // They are asked in turn about anybody, about the very client, and about a pod.
    const from = [undefined, "192.0.2.2", other.address][set % 3];
    const { paths, problems } = await node.json("explain", "web", ...(from ? ["--from", from] : []));
    expect([problems, paths.length]).toEqual([[], 7]);

    await Promise.all(
      paths.map(async ({ protocol, address, port, link, answer, steps }) => {
        tally[answer]++;
        if (answer === "does not" && /^the (pod's routes|neighbour table)/.test(steps.at(-1)?.place)) behindRouting++;
        if (answer === "cannot tell") return;
        // Silence can only be told by waiting, but an answer that is due may take its time on a busy machine.
        const timeout = answer === "reaches" ? 5000 : 250;
        const answered = await ({ lo: onHost, cni0: inPod }[link] ?? node).answer(`${port}/${protocol}`, {
          host: address,
          timeout,
        });
        if ((answered === "web") !== (answer === "reaches"))
          wrong.push({
            set,
            asked: `${address} ${port}/${protocol}`,
            answer,
            answered,
            steps: steps.map(({ place, text }) => `${place}: ${text}`),
          });
      }),
    );
  }
  expect(wrong).toEqual([]);
  expect([tally.reaches > sets, tally["does not"] > sets / 2, tally["cannot tell"] > 0, behindRouting > 0]).toEqual([
    true,
    true,
    true,
    true,
  ]);
  // Never being wrong is easy for one who never answers.
  expect(tally["cannot tell"] / (7 * sets)).toBeLessThan(0.15);
  reportFigures(`${sets} rule sets: ${JSON.stringify({ ...tally, behindRouting })}`);
});
