// The admission policy, after kustomize has changed the plain manifest.

import { cpSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { useApiServer } from "../support/api-server.ts";
import { useDirectory } from "../support/fixture.ts";
import { ROOT } from "../support/paths.ts";
import { eventually } from "../support/processes.ts";
import { nodeOf } from "../support/service-shapes.ts";

test("the account may not relabel a Node under any name, and an administrator's account still may", async () => {
  const { kubectl, apply } = await useApiServer();
  await apply(nodeOf("other", ["10.42.0.0/24"]));
  await kubectl(["create", "namespace", "net"]);
  await kubectl([
    "create",
    "clusterrolebinding",
    "operator",
    "--clusterrole=cluster-admin",
    "--serviceaccount=net:operator",
  ]);
  // `kubectl patch` would first get the status, which the account may not.
  const patch = [
    "apply",
    "--server-side",
    "--subresource=status",
    "--dry-run=server",
    "--validate=false",
    "--filename=-",
  ];
  const input = JSON.stringify({ apiVersion: "v1", kind: "Node", metadata: { name: "other", labels: { a: "b" } } });
  const relabelAs = (account) =>
    kubectl([...patch, `--as=system:serviceaccount:${account}`], { input }).catch(({ message }) => message);

  for (const [account, changes] of [
    ["net:ledger", { namespace: "net" }],
    ["kube-system:my-ledger", { namePrefix: "my-" }],
  ]) {
    const dir = useDirectory();
    cpSync(join(ROOT, "deploy/daemonset.yaml"), join(dir, "daemonset.yaml"));
    writeFileSync(join(dir, "kustomization.yaml"), JSON.stringify({ resources: ["daemonset.yaml"], ...changes }));
    await kubectl(["apply", "--kustomize", dir]);
    await eventually(
      `${account} is refused`,
      async () => (await relabelAs(account)).includes("ledger may change only"),
      60,
    );
    expect(await relabelAs("net:operator")).toContain("node/other serverside-applied");
    await kubectl(["delete", "--kustomize", dir]);
  }
});
