import { renameSync } from "node:fs";
import { basename, join } from "node:path";
import { SUPPORT } from "./paths.ts";
import { newId } from "./pods.ts";

const POD_ROOT = "/run/pod";
const DIR = `${POD_ROOT}/var/run/secrets/kubernetes.io/serviceaccount`;

export const makeCertificate = (node, key, certificate, addresses, ...more) =>
  node.must([
    ...[
      "openssl",
      "req",
      "-x509",
      "-newkey",
      "ec",
      "-pkeyopt",
      "ec_paramgen_curve:P-256",
      "-nodes",
      "-days",
      "1",
      "-subj",
      `/CN=${basename(key)}`,
    ],
    ...["-keyout", key, "-out", certificate, "-addext", `subjectAltName=${addresses.map((each) => `IP:${each}`)}`],
    ...more,
  ]);

/** On the node's loopback. `fault` is a status, "hang", "cut", "empty", "endless" or "pages", for the URLs that match `faultAt`. */
export async function startFakeApi(node, objects = {}) {
  let state = {};
  function set(changes) {
    state = { ...state, ...changes };
    node.write(`${DIR}/state.new`, JSON.stringify(state));
    renameSync(node.path(`${DIR}/state.new`), node.path(`${DIR}/state.json`));
    node.write(`${DIR}/version`, newId());
  }
  function rotate(token) {
    node.write(`${DIR}/token`, `${token}\n`);
    set({ token });
  }
  rotate("first");
  set(objects);
  node.write(`${DIR}/requests.jsonl`, "");
  node.write(
    `${DIR}/kubeconfig`,
    `current-context: test
contexts: [{ name: test, context: { cluster: test, user: test } }]
clusters: [{ name: test, cluster: { server: "https://127.0.0.1:6443", certificate-authority: ca.crt } }]
users: [{ name: test, user: { tokenFile: token } }]
`,
  );
  // Clients get only the intermediate authority, as in a cluster under a company's root.
  const signedBy = (name) => ["-CA", `${DIR}/${name}.crt`, "-CAkey", `${DIR}/${name}.key`];
  for (const [name, ...more] of [["root"], ["ca", ...signedBy("root")], ["api", ...signedBy("ca")]])
    await makeCertificate(node, `${DIR}/${name}.key`, `${DIR}/${name}.crt`, ["127.0.0.1"], ...more);
  const server = node.start([process.execPath, join(SUPPORT, "fake-api.mjs"), DIR], { readsLines: true });
  await server.line();
  return {
    set,
    rotate,
    kubeconfig: `${DIR}/kubeconfig`,
    /** As the image's launcher leaves it. */
    podEnv: { KUBERNETES_SERVICE_HOST: "127.0.0.1", KUBERNETES_SERVICE_PORT: "6443", LEDGER_POD_ROOT: POD_ROOT },
    requests: () =>
      node
        .read(`${DIR}/requests.jsonl`)
        .split("\n")
        .slice(0, -1)
        .map((line) => JSON.parse(line)),
    async stop() {
      node.signal(server, "SIGKILL");
      await server.exited;
    },
  };
}
