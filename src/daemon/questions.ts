// Routes, sysctls and ipsets give no sign of a change. So what the paths of a round asked of them is asked again.

import { isDeepStrictEqual } from "node:util";
import { memoizedByValue } from "../host/collections.ts";
import type { Kernel } from "../trace/kernel.ts";

/** Whether this kernel answers as the earlier one did. */
export type Question = (kernel: Kernel) => boolean;

/** The kernel, and a list that grows by each different question that it is asked. */
export function noting(kernel: Kernel): { kernel: Kernel; questions: Question[] } {
  const questions: Question[] = [];
  function noted<Args extends unknown[], Answer>(method: (kernel: Kernel) => (...args: Args) => Answer) {
    return memoizedByValue((...args: Args) => {
      const answer = method(kernel)(...args);
      questions.push((later) => isDeepStrictEqual(method(later)(...args), answer));
      return answer;
    });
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
