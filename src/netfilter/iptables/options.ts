// Cuts one line of `iptables -S` into its options. A comment can hold any text, so only this tells an option from its likeness:
//
//   -A FORWARD ! -s 10.0.0.0/8 -p tcp -m comment --comment "not -j DROP" -m multiport --dports 80,443 -j ACCEPT

/** A word in quotes, as iptables prints it. */
export const QUOTED_WORD = String.raw`"(?:[^"\\]|\\.)*"`;
const WORD = new RegExp(String.raw`${QUOTED_WORD}|\S+`, "gs");

/** Options that take any text, which may look like an option. */
const FREE_TEXT = /^--(comment|(nf)?log-prefix|string|name)$/;

export interface Option {
  /** The `-m` or `-j` that it belongs to. */
  module: string;
  name: string;
  values: string[];
  isNegated: boolean;
}

export function optionsIn(text: string): Option[] {
  const words = (text.match(WORD) ?? []).slice(2);
  const options: Option[] = [];
  let module = "";
  let isNegated = false;
  for (const [index, word] of words.entries()) {
    const last = options.at(-1);
    const isValue = last?.values.length === 0 && FREE_TEXT.test(last.name);
    if (!isValue && word === "!") isNegated = true;
    else if (isValue || !word.startsWith("-")) last?.values.push(word);
    else {
      if (word === "-m") module = words[index + 1] ?? "";
      options.push({ module: word.startsWith("--") || word === "-m" ? module : "", name: word, values: [], isNegated });
      isNegated = false;
    }
  }
  return options;
}
