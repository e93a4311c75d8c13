// The bystander test's adapter for containerd, driven through CRI.

import { startContainerd } from "../containerd.ts";
import { useNode } from "../fixture.ts";
import { SERVER_MOUNTS, serverCommand } from "./workload.ts";

export async function containerdWithIpMasq({ installed }) {
  const node = await useNode({ containers: true, installed, bridge: { ipMasq: true } });
  const containerd = await startContainerd(node);
  let leaked;

  async function run(container) {
    const { name, ports } = container;
    container.pod = await containerd.runPod(name, ports, { bare: true });
    await containerd.startContainer(container.pod, serverCommand(name), SERVER_MOUNTS);
  }
  const remove = ({ pod }) => containerd.removePod(pod);
  /** CRI cannot start a sandbox again, so the kubelet replaces it. */
  async function replace(container) {
    await remove(container);
    await run(container);
  }

  const operations = {
    run,
    stop: ({ pod }) => containerd.stopPod(pod),
    kill: ({ pod }) => containerd.killContainer(pod),
    start: replace,
    restart: replace,
    remove,
    pause: ({ pod }) => containerd.pause(pod),
    unpause: ({ pod }) => containerd.ctr("tasks", "resume", pod.container),
    crash: ({ pod }) => containerd.crash(pod),
    /** Its DEL comes only at the next leak, when its ports have long had another owner. */
    async leak({ pod }) {
      const netns = await containerd.netnsOf(pod);
      await containerd.crash(pod);
      await node.must(["sh", "-ec", 'umount --lazy "$0"; rm "$0"', netns]);
      const earlier = leaked;
      leaked = pod;
      if (earlier) await containerd.removePod(earlier);
    },
  };
  async function restartDaemon() {
    await containerd.stop();
    await containerd.start();
  }
  return { node, operations, restartDaemon };
}
