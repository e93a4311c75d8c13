// Routes, sysctls and ipsets give no sign of a change. So what the paths of a round asked of them is asked again.

import { isDeepStrictEqual } from "node:util";
import type { Kernel } from "../trace/kernel.ts";

/** Whether this kernel answers as the earlier one did. */
export type Question = (kernel: Kernel) => boolean;

/** The kernel, and a list that grows by each different question that it is asked. */
export function noting(kernel: Kernel): { kernel: Kernel; questions: Question[] } {
  const questions: Question[] = [];
  function noted<Args extends unknown[], Answer>(method: (kernel: Kernel) => (...args: Args) => Answer) {
    const answers = new Map<string, Answer>();
    return (...args: Args): Answer => {
      const key = JSON.stringify(args);
      if (!answers.has(key)) {
        const answer = method(kernel)(...args);
        answers.set(key, answer);
        questions.push((later) => isDeepStrictEqual(method(later)(...args), answer));
      }
      return answers.get(key) as Answer;
    };
  }
  return {
    questions,
    kernel: {
      routeTo: noted((each) => each.routeTo),
      isOn: noted((each) => each.isOn),
      isFiltered: noted((each) => each.isFiltered),
      isPromiscuous: noted((each) => each.isPromiscuous),
      hairpins: noted((each) => each.hairpins),
      isInIpset: noted((each) => each.isInIpset),
      gatewayOf: noted((each) => each.gatewayOf),
      insideOf: noted((each) => each.insideOf),
    },
  };
}
