import { existsSync, globSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { ROOT } from "../support/paths.ts";

const PAGES = globSync(["*.md", "docs/**/*.md"], { cwd: ROOT });
const textOf = (page) => readFileSync(join(ROOT, page), "utf8");
const anchorsOf = (page) =>
  textOf(page)
    .match(/(?<=^#+ ).*/gm)
    .map((heading) =>
      heading
        .toLowerCase()
        .replace(/[^\w -]/g, "")
        .replaceAll(" ", "-"),
    );

test("every link in the docs leads to a file, and to a heading of it", () => {
  const links = PAGES.flatMap((page) =>
    [...textOf(page).matchAll(/\]\((?!http)([^)#]*)#?([^)]*)\)/g)].map(([, path, anchor]) => ({
      page,
      target: path ? join(dirname(page), path) : page,
      anchor,
    })),
  );
  const isBroken = ({ target, anchor }) =>
    !existsSync(join(ROOT, target)) || (anchor !== "" && !anchorsOf(target).includes(anchor));
  expect([links.length > 0, links.filter(isBroken)]).toEqual([true, []]);
});
