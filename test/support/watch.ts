import { DATA_DIR } from "./node.ts";
import { BUN } from "./paths.ts";
import { eventually } from "./processes.ts";

export const eventsOf = ({ output }) =>
  output.stdout
    .split("\n")
    .slice(0, -1)
    .map((line) => JSON.parse(line));
export const sampleOf = (text, series) =>
  Number(
    text
      .split("\n")
      .find((line) => line.startsWith(`${series} `))
      ?.split(" ")[1],
  );
export const fetchFrom = (node, path) => node.must(["busybox", "wget", "-qO-", `http://127.0.0.1:9659${path}`]);

export async function afterRounds(node, rounds) {
  const seen = new Set();
  const stamp = `${DATA_DIR}/sweeps/node.json`;
  await eventually(
    `${rounds} more rounds have ended`,
    () => node.exists(stamp) && seen.add(node.read(stamp)).size > rounds,
    150,
  );
}

/** The status and the body, which wget would not show for a failure. */
export async function probe(node, path) {
  const script = `const answer = await fetch("http://127.0.0.1:9659${path}");
    console.log(String(answer.status), await answer.text())`;
  return (await node.must([BUN, "-e", script])).trim();
}

export const HEARTBEAT = `${DATA_DIR}/sweeps/heartbeat.json`;

/** Makes the heartbeat of a watch that has ended so old that its entry has lapsed. */
export function ageHeartbeat(node) {
  const beat = JSON.parse(node.read(HEARTBEAT));
  node.write(HEARTBEAT, JSON.stringify({ ...beat, uptime: beat.uptime - 121 }));
}

export const LISTEN = "--listen=127.0.0.1:9659";
export const SOON = { timeout: 60_000, interval: 200 };
