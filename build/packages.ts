// The .deb and the .rpm. Both hold one tree, and their scripts do the same.

import { cpSync, mkdirSync, mkdtempSync, readFileSync, renameSync, rmSync, statSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { gzipSync } from "node:zlib";
import manifest from "../package.json" with { type: "json" };
import { ARCHITECTURES, type Architecture } from "./architectures.ts";
import { exec } from "./exec.ts";

/** Debian and Fedora each have an accounting program that is called `ledger`. */
const NAME = manifest.name;

const MAINTAINER = `The ${NAME} project <maintainers@${NAME}.example>`;
const DESCRIPTION = `When a pod's DEL is lost, its hostPort rule stays and swallows the traffic of
the next pod. ledger removes such a rule once the pod is proven to be dead,
and tells an operator why a port does not answer.`;

const COMPLETIONS = {
  bash: "usr/share/bash-completion/completions/ledger",
  zsh: "usr/share/zsh/site-functions/_ledger",
  fish: "usr/share/fish/vendor_completions.d/ledger.fish",
};

const MAN_PAGE = "usr/share/man/man8/ledger.8.gz";

/** An uninstall that cannot be completed leaves the plugin's own copy in place, so the package can go either way. */
const BEFORE_REMOVAL = `if [ -d /run/systemd/system ]; then
    systemctl disable --now ledger.timer || true
    systemctl stop ledger.service || true
  fi
  /usr/bin/ledger uninstall || true`;

/** A binary that this hardware cannot run is killed before it can say so. */
const AFTER_INSTALL = `/usr/bin/ledger --version >/dev/null 2>&1 ||
  echo "ledger cannot start on this machine. Without SSE4.2 or with 64 KiB pages, use the tarball ledger-pkg." >&2`;

const LINTIAN_OVERRIDES = `# The binary is Bun with the program appended. It is static but for glibc, and stripping would cut the program out.
embedded-library
unstripped-binary-or-object
`;

function write(path: string, text: string | Buffer, mode = 0o644): void {
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, text, { mode });
}

/** From the files of the tarball in `release`. `native` is a binary that runs here. Returns the packages' names. */
export async function writePackages(
  release: string,
  architecture: Architecture,
  native: string,
  output: string,
): Promise<string[]> {
  const work = mkdtempSync(join(output, "package-"));
  const root = join(work, "root");
  cpSync(join(release, "ledger"), join(root, "usr/bin/ledger"));
  for (const path of ["README.md", "CHANGELOG.md", "SECURITY.md", "LICENSE", "THIRD-PARTY-NOTICES", "docs"])
    cpSync(join(release, path), join(root, "usr/share/doc", NAME, path), { recursive: true });
  for (const unit of ["ledger.service", "ledger.timer"]) {
    const text = readFileSync(join(release, "deploy/systemd", unit), "utf8");
    write(join(root, "usr/lib/systemd/system", unit), text.replace("/usr/local/bin/", "/usr/bin/"));
  }
  for (const [shell, path] of Object.entries(COMPLETIONS))
    write(join(root, path), await exec(native, ["completion", shell]));
  write(join(root, MAN_PAGE), gzipSync(await exec(native, ["man"]), { level: 9 }));
  await exec("chmod", ["-R", "u+w,go=u-w", root]);

  const names = [await writeRpm(root, architecture, output), await writeDeb(root, architecture, output)];
  rmSync(work, { recursive: true });
  return names;
}

async function writeDeb(root: string, architecture: Architecture, output: string): Promise<string> {
  const name = `${NAME}_${manifest.version}_${architecture}.deb`;
  const control = {
    Package: NAME,
    Version: manifest.version,
    Architecture: architecture,
    Section: "net",
    Priority: "optional",
    Maintainer: MAINTAINER,
    "Installed-Size": Math.ceil(statSync(join(root, "usr/bin/ledger")).size / 1024),
    Depends: "libc6 (>= 2.17)",
    Conflicts: "ledger",
    Description: `${manifest.description.replace(/^A /, "")}\n${DESCRIPTION.replace(/^/gm, " ")}`,
  };
  write(
    join(root, "DEBIAN/control"),
    Object.entries(control)
      .map(([key, value]) => `${key}: ${value}\n`)
      .join(""),
  );
  write(join(root, "DEBIAN/prerm"), `#!/bin/sh\nset -e\nif [ "$1" = remove ]; then\n  ${BEFORE_REMOVAL}\nfi\n`, 0o755);
  write(join(root, "DEBIAN/postinst"), `#!/bin/sh\nset -e\n${AFTER_INSTALL}\n`, 0o755);
  write(join(root, "usr/share/lintian/overrides", NAME), LINTIAN_OVERRIDES);
  writePolicyDocs(join(root, "usr/share/doc", NAME));
  // Debian's zsh looks elsewhere.
  renameSync(join(root, dirname(COMPLETIONS.zsh)), join(root, "usr/share/zsh/vendor-completions"));
  await exec("dpkg-deb", ["--root-owner-group", "-Zgzip", "-z6", "--build", root, join(output, name)]);
  return name;
}

/** The two files that Debian's policy asks of every package. */
function writePolicyDocs(dir: string): void {
  const date = new Date(Number(process.env.SOURCE_DATE_EPOCH) * 1000).toUTCString().replace("GMT", "+0000");
  const entry = `${NAME} (${manifest.version}) stable; urgency=medium\n\n  * See CHANGELOG.md.\n\n -- ${MAINTAINER}  ${date}\n`;
  write(join(dir, "changelog.gz"), gzipSync(entry, { level: 9 }));
  write(
    join(dir, "copyright"),
    `Copyright the ${NAME} project. Its licence is /usr/share/common-licenses/Apache-2.0.\n` +
      "THIRD-PARTY-NOTICES has those of what is compiled into the binary.\n",
  );
}

async function writeRpm(root: string, architecture: Architecture, output: string): Promise<string> {
  const work = dirname(root);
  const name = `${NAME}-${manifest.version}-1.${ARCHITECTURES[architecture].gnu}.rpm`;
  const files = [
    "usr/bin/ledger",
    "usr/lib/systemd/system/ledger.*",
    `usr/share/doc/${NAME}`,
    MAN_PAGE,
    ...Object.values(COMPLETIONS),
  ];
  const spec = `Name: ${NAME}
Version: ${manifest.version}
Release: 1
Summary: ${manifest.description}
License: ${manifest.license}
Requires: glibc >= 2.17
Conflicts: ledger
AutoReqProv: no
%description
${DESCRIPTION}
%install
cp -al "%{tree}/." "%{buildroot}"
%post
${AFTER_INSTALL}
%preun
if [ "$1" = 0 ]; then
  ${BEFORE_REMOVAL}
fi
%files
${files.map((path) => `/${path}`).join("\n")}
`;
  write(join(work, "package.spec"), spec);
  const macros = {
    tree: root,
    _topdir: work,
    _rpmdir: output,
    _rpmfilename: name,
    _buildhost: "localhost",
    use_source_date_epoch_as_buildtime: "1",
    clamp_mtime_to_source_date_epoch: "1",
    _binary_payload: "w6.gzdio",
    // Stripping the binary would cut the program out of it.
    __os_install_post: "%{nil}",
    _build_id_links: "none",
  };
  const definitions = Object.entries(macros).flatMap(([macro, value]) => ["--define", `${macro} ${value}`]);
  await exec("rpmbuild", [
    "-bb",
    "--quiet",
    "--target",
    `${ARCHITECTURES[architecture].gnu}-linux`,
    ...definitions,
    join(work, "package.spec"),
  ]);
  return name;
}
