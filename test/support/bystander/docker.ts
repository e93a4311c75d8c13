// The bystander test's adapter for Docker.

import { useDockerHost } from "../docker.ts";

const networksOf = ({ isOnSideNetwork }) =>
  isOnSideNetwork ? { home: "side", second: "bridge" } : { home: "bridge", second: "side" };

export const dockerOf = (version) => async () => {
  const { node, docker, run, leak } = await useDockerHost({ version, settings: { "live-restore": true } });
  await docker("network", "create", "side");
  const operations = {
    run: (container) => run(container.name, container.ports, `--network=${networksOf(container).home}`),
    ...Object.fromEntries(
      ["stop", "start", "restart", "kill", "pause", "unpause"].map((verb) => [verb, ({ name }) => docker(verb, name)]),
    ),
    remove: ({ name }) => docker("rm", "--force", name),
    connect: (container) => docker("network", "connect", networksOf(container).second, container.name),
    disconnect: (container) => docker("network", "disconnect", networksOf(container).second, container.name),
    leak: ({ name }) => leak(name),
  };
  // dockerd empties its chain as it starts, so it closes every port for a moment by itself.
  return {
    node,
    operations,
    restartDaemon: () => node.must(["systemctl", "restart", "docker"]),
    restartClosesPorts: true,
  };
};
