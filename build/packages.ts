// The .deb and the .rpm. Both hold one tree, and their scripts do the same.

import { execFileSync } from "node:child_process";
import { cpSync, mkdirSync, mkdtempSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import manifest from "../package.json" with { type: "json" };

/** By Debian's name for each, RPM's. */
export const ARCHITECTURES = { amd64: "x86_64", arm64: "aarch64" };
export type Architecture = keyof typeof ARCHITECTURES;

/** Debian and Fedora each have an accounting program that is called `ledger`. */
const NAME = manifest.name;

const COMPLETIONS = {
  bash: "usr/share/bash-completion/completions/ledger",
  zsh: "usr/share/zsh/site-functions/_ledger",
  fish: "usr/share/fish/vendor_completions.d/ledger.fish",
};

/** An uninstall that cannot be completed leaves the plugin's own copy in place, so the package can go either way. */
const BEFORE_REMOVAL = `if [ -d /run/systemd/system ]; then
    systemctl disable --now ledger.timer || true
    systemctl stop ledger.service || true
  fi
  /usr/bin/ledger uninstall || true`;

function write(path: string, text: string, mode = 0o644): void {
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, text, { mode });
}

/** From the files of the tarball in `release`. `native` is a binary that runs here. Returns the packages' names. */
export function writePackages(release: string, architecture: Architecture, native: string, output: string): string[] {
  const work = mkdtempSync(join(output, "package-"));
  const root = join(work, "root");
  cpSync(join(release, "ledger"), join(root, "usr/bin/ledger"));
  for (const path of ["README.md", "CHANGELOG.md", "LICENSE", "THIRD-PARTY-NOTICES", "docs"])
    cpSync(join(release, path), join(root, "usr/share/doc", NAME, path), { recursive: true });
  for (const unit of ["ledger.service", "ledger.timer"]) {
    const text = readFileSync(join(release, "deploy/systemd", unit), "utf8");
    write(join(root, "usr/lib/systemd/system", unit), text.replace("/usr/local/bin/", "/usr/bin/"));
  }
  for (const [shell, path] of Object.entries(COMPLETIONS))
    write(join(root, path), execFileSync(native, ["completion", shell], { encoding: "utf8" }));

  const names = [writeRpm(root, architecture, output), writeDeb(root, architecture, output)];
  rmSync(work, { recursive: true });
  return names;
}

function writeDeb(root: string, architecture: Architecture, output: string): string {
  const name = `${NAME}_${manifest.version}_${architecture}.deb`;
  const control = {
    Package: NAME,
    Version: manifest.version,
    Architecture: architecture,
    Section: "net",
    Priority: "optional",
    Maintainer: `The ${NAME} project`,
    Depends: "libc6 (>= 2.17)",
    Conflicts: "ledger",
    Description: manifest.description,
  };
  write(
    join(root, "DEBIAN/control"),
    Object.entries(control)
      .map(([key, value]) => `${key}: ${value}\n`)
      .join(""),
  );
  write(join(root, "DEBIAN/prerm"), `#!/bin/sh\nif [ "$1" = remove ]; then\n  ${BEFORE_REMOVAL}\nfi\n`, 0o755);
  // Debian's zsh looks elsewhere.
  renameSync(join(root, dirname(COMPLETIONS.zsh)), join(root, "usr/share/zsh/vendor-completions"));
  execFileSync("dpkg-deb", ["--root-owner-group", "-Zgzip", "-z6", "--build", root, join(output, name)]);
  return name;
}

function writeRpm(root: string, architecture: Architecture, output: string): string {
  const work = dirname(root);
  const name = `${NAME}-${manifest.version}-1.${ARCHITECTURES[architecture]}.rpm`;
  const files = [
    "usr/bin/ledger",
    "usr/lib/systemd/system/ledger.*",
    `usr/share/doc/${NAME}`,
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
${manifest.description}.
%install
cp -al "%{tree}/." "%{buildroot}"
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
    _binary_payload: "w6.gzdio",
    // Stripping the binary would cut the program out of it.
    __os_install_post: "%{nil}",
    _build_id_links: "none",
  };
  const definitions = Object.entries(macros).flatMap(([macro, value]) => ["--define", `${macro} ${value}`]);
  execFileSync("rpmbuild", [
    "-bb",
    "--quiet",
    "--target",
    `${ARCHITECTURES[architecture]}-linux`,
    ...definitions,
    join(work, "package.spec"),
  ]);
  return name;
}
