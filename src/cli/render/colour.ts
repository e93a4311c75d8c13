import { styleText } from "node:util";

/** Each pattern is tied to a place in our own layout: a line's start, or a whole cell of a table. */
const COLOURS: [RegExp, Parameters<typeof styleText>[0]][] = [
  [/^(note|unchecked):|(?<= {2})unsure(?= {2})/gm, "yellow"],
  [/^[a-z]+(-[a-z]+)*:|(?<= {2})stale(?= {2})/gm, "red"],
  [/^No findings\.|(?<= {2})live(?= {2})|^\S+ now reaches .*/gm, "green"],
  [/(?<=^ {2}fix: ).*/gm, "bold"],
];

/** For text that is already printable, so that no escape in it is anybody's but ours. */
export const coloured = (text: string): string =>
  COLOURS.reduce(
    (sofar, [pattern, colour]) =>
      sofar.replace(pattern, (match) => styleText(colour, match, { validateStream: false })),
    text,
  );
