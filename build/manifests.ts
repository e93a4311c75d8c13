// Writes the plain manifests in deploy/ from the chart. It needs `helm` on the PATH.

import { execFileSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { ROOT } from "./paths.ts";

const CHART = join(ROOT, "deploy/helm/ledger");
const HEAD = "# Written by `npm run manifests` from deploy/helm/ledger. See docs/rollout.md.\n";

/** By its name in deploy/, the text of each. */
export function renderManifests(helm = "helm"): Record<string, string> {
  const args = ["template", "ledger", CHART, "--namespace=kube-system", "--kube-version=1.30.0", "--no-hooks"];
  const rendered = execFileSync(helm, args, { encoding: "utf8" });
  return {
    // Versions of Helm differ in their empty lines. And Helm does not manage what kubectl applies.
    "daemonset.yaml":
      HEAD +
      rendered.replace(/^(# Source: .*| +(helm.sh\/chart|\S+\/managed-by): .*| +annotations: .*helm.sh.*| *)\n/gm, ""),
    "alerts.yaml": HEAD + readFileSync(join(CHART, "files/alerts.yaml"), "utf8"),
  };
}

if (import.meta.main)
  for (const [name, text] of Object.entries(renderManifests())) writeFileSync(join(ROOT, "deploy", name), text);
