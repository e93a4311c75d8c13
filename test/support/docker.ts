// A real dockerd. cri-dockerd is not packaged, so its part is played here: a pause container, then CNI by PID.
import { BUSYBOX, busyboxImage, webServer } from "./image.ts";
import { eventually } from "./processes.ts";

export async function startDocker(node) {
  node.write("/run/daemon.json", "{}");
  const network = [
    "--iptables=false",
    "--ip6tables=false",
    "--ip-forward=false",
    "--ip-masq=false",
    "--bip=172.31.0.1/24",
  ];
  const storage = ["--storage-driver=overlay2", "--exec-opt=native.cgroupdriver=cgroupfs"];
  node.start(["dockerd", "--config-file=/run/daemon.json", "--group=root", ...network, ...storage]);
  const docker = async (...args) => (await node.must(["docker", ...args])).trim();
  await eventually("dockerd answers", () => docker("version"), 60);
  await docker("load", "--input", await busyboxImage(node));

  async function pause(name, mode = "none") {
    const labels = [
      "io.kubernetes.docker.type=podsandbox",
      `io.kubernetes.pod.name=${name}`,
      "io.kubernetes.pod.namespace=default",
    ];
    const flags = [`--network=${mode}`, ...labels.map((label) => `--label=${label}`)];
    const id = await docker("run", "--detach", ...flags, BUSYBOX, ...webServer(name));
    return { name, id, netns: `/proc/${await docker("inspect", "--format={{.State.Pid}}", id)}/ns/net` };
  }
  return {
    docker,
    pause,
    async runPod(name, ports, call) {
      const pod = { ...(await pause(name)), ports };
      await node.cni("ADD", pod, call);
      return pod;
    },
  };
}
