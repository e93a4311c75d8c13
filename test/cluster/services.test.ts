// kube-proxy's two outages, on a real cluster with real pods and traffic.

import { expect, test } from "vitest";
import manifest from "../../package.json";
import { useCluster, webDaemonSet } from "../support/cluster.ts";
import { BUSYBOX } from "../support/image.ts";
import { loseEndpoint, loseLocalJump } from "../support/kube-proxy.ts";
import { BINARIES, CHART } from "../support/paths.ts";
import { sleep, succeed } from "../support/processes.ts";
import { imageOf } from "../support/releases.ts";
import { serviceOf } from "../support/service-shapes.ts";
import { reportFigures, sized } from "../support/sizes.ts";
import { eventsOf } from "../support/watch.ts";

const SLOW = { timeout: 1_200_000 };
const SOON = { timeout: 180_000, interval: 1000 };
const CHURN_MS = sized(20_000, 300_000);
/** The churn also lasts until doctor has run this often on each worker, however busy the machine is. */
const LEAST_REPORTS = 3;

function deploymentOf(name) {
  // It ignores SIGTERM, and so serves on while it terminates.
  const container = { name, image: BUSYBOX, imagePullPolicy: "Never", command: ["httpd", "-f", "-h", "/www"] };
  const template = {
    metadata: { labels: { app: name } },
    spec: { terminationGracePeriodSeconds: 3, containers: [container] },
  };
  return {
    apiVersion: "apps/v1",
    kind: "Deployment",
    metadata: { name },
    spec: { selector: { matchLabels: { app: name } }, template },
  };
}

const nodePort = (name, app, number, more) =>
  serviceOf(name, {
    type: "NodePort",
    selector: { app },
    ports: [{ name: "http", port: 80, nodePort: number }],
    ...more,
  });
const LOCAL = { externalTrafficPolicy: "Local" };

test(
  "drift and a new podCIDR are found in both modes, traffic returns after the repair, and churn raises nothing",
  SLOW,
  async () => {
    const { workers, apply, kubectl, helm, kubeconfig } = await useCluster();
    const [onIptables, onNftables] = workers;
    const flagsFor = ({ name }) => [`--kubeconfig=${kubeconfig}`, `--node-name=${name}`];
    const doctor = (worker) => worker.json("doctor", ...flagsFor(worker));
    const onEach = (act) => Promise.all(workers.map(act));
    await apply(
      ...[
        webDaemonSet("web"),
        nodePort("spread", "web", 30_080),
        nodePort("local", "web", 30_081, LOCAL),
        nodePort("bystander", "web", 30_082),
      ],
      ...[
        deploymentOf("busy"),
        nodePort("busy", "busy", 30_083),
        nodePort("busy-local", "busy", 30_084, { ...LOCAL, sessionAffinity: "ClientIP" }),
      ],
    );
    await onEach((worker) => worker.untilAnswers(30_081, "web"));

    const watches = workers.map((worker) =>
      worker.start([worker.binary, "watch", "--check-services", "--interval=1s", ...flagsFor(worker)]),
    );
    let isChurning = true;
    let scalings = 0;
    const reports = workers.map(() => []);
    const end = Date.now() + CHURN_MS;
    const isEnough = () => Date.now() >= end && reports.every(({ length }) => length >= LEAST_REPORTS);
    const churn = (async () => {
      while (!isEnough()) {
        await kubectl(["scale", "deployment/busy", `--replicas=${[4, 1, 3, 0, 2][scalings++ % 5]}`]);
        // Pauses on either side of the wait between two readings.
        await sleep([500, 2000, 7000][scalings % 3]);
      }
    })().finally(() => (isChurning = false));
    await onEach(async (worker, index) => {
      while (isChurning) reports[index].push(await doctor(worker));
    });
    await churn;
    const isAboutServices = ({ code }) => /drift/.test(code);
    expect(
      reports
        .flat()
        .flatMap(({ findings, unchecked }) => [
          ...findings.filter(isAboutServices),
          ...unchecked.filter((why) => /Services/.test(why)),
        ]),
    ).toEqual([]);
    expect(watches.flatMap(eventsOf).filter(isAboutServices)).toEqual([]);
    expect(
      Math.min(...reports.map((own) => own.filter(({ servicesChecked }) => servicesChecked >= 4).length)),
    ).toBeGreaterThan(1);
    reportFigures(`${scalings} scalings beside ${reports.flat().length} runs of doctor`);
    for (const [index, worker] of workers.entries()) worker.signal(watches[index], "SIGTERM");
    await kubectl(["delete", "deployment/busy", "--cascade=foreground"]);

    const { archive, name } = await imageOf(BINARIES.bun, manifest.version);
    await onEach((worker) => worker.containerd.load(archive, name));
    await succeed(
      helm("install", "ledger", CHART, "--wait", "--set", "checkServices=true,interval=1s,minReadySeconds=0"),
    );
    const inPod = async ({ name: node }, ...args) => {
      const pod = await kubectl([
        "get",
        "pods",
        "--selector=app.kubernetes.io/name=ledger",
        `--field-selector=spec.nodeName=${node}`,
        "--output=name",
      ]);
      return kubectl(["exec", pod.trim(), "--", "ledger", ...args]);
    };
    expect(await inPod(onNftables, "doctor")).toMatch(/No findings.*Compared 6 Services/s);

    await onEach((worker) =>
      loseEndpoint(worker, worker.mode, "spread").then(() => loseLocalJump(worker, worker.mode, "local")),
    );
    for (const [index, { findings }] of (await onEach(doctor)).entries()) {
      expect(await workers[index].isSilent(30_081)).toBe(true);
      expect(findings.toSorted((a, b) => a.service.localeCompare(b.service))).toMatchObject([
        {
          code: "service-drift",
          service: "default/local",
          message: expect.stringMatching(/port http\/tcp.*unreachable: 10\.244\./),
        },
        {
          code: "service-drift",
          service: "default/spread",
          message: expect.stringMatching(/port http\/tcp.*missing: 10\.244\./),
        },
      ]);
    }
    const events = async () =>
      (await kubectl(["get", "events", "--field-selector=reason=ServiceRulesDrift"])).match(/node\/\S+ +default\/\w+/g)
        ?.length;
    await expect.poll(events, SOON).toBe(4);

    expect(await inPod(onIptables, "repair", "--services")).toContain(
      "Deleted kube-proxy's canary in iptables-nft ipv4",
    );
    expect(await onIptables.ledger("repair", "--services")).toMatchObject({
      status: 1,
      stderr: expect.stringMatching(/ipv4: .* wait \d+ s/),
    });
    expect(await onNftables.ledger("repair", "--services", ...flagsFor(onNftables))).toMatchObject({
      status: 1,
      stderr: expect.stringContaining("restart kube-proxy"),
    });
    await onNftables.restartProxy();
    await onEach((worker) => worker.untilAnswers(30_081, "web"));
    expect(await onEach(doctor)).toMatchObject([
      { findings: [], unchecked: [] },
      { findings: [], unchecked: [] },
    ]);
    await succeed(helm("uninstall", "ledger", "--wait"));

    // Each Node is made anew with another podCIDR. This kube-proxy then exits, and its rules stay.
    await onEach((worker) => worker.restartProxy({ detectLocalMode: "NodeCIDR" }));
    await onEach(async (worker, index) => {
      await worker.kubelet.stop();
      await kubectl(["delete", "node", worker.name]);
      await apply({
        apiVersion: "v1",
        kind: "Node",
        metadata: { name: worker.name },
        spec: { podCIDR: `10.244.${100 + index}.0/24` },
      });
    });
    for (const [index, { findings }] of (await onEach(doctor)).entries()) {
      const drift = (code) => findings.filter((finding) => finding.code === code);
      expect(drift("proxy-cidr-drift")).toMatchObject([
        { message: expect.stringMatching(`${workers[index].podCidr}.*10.244.${100 + index}.0/24`) },
      ]);
      expect(drift("cidr-drift")).toMatchObject([
        { pod: { name: expect.stringMatching(/^web-/) }, message: expect.stringContaining("podCIDR") },
      ]);
    }
  },
);
