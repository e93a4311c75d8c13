// The error document of the CNI specification.

import type { Failure, FailureCode } from "../host/failure.ts";

const NUMBERS: Partial<Record<FailureCode, number>> = {
  "cni-version": 1,
  "cni-environment": 4,
  "cni-io": 5,
  "cni-undecodable": 6,
  "cni-config": 7,
  "cni-rules-missing": 100,
};

/** Any other failure is our own trouble, which must not fail a pod. */
export const failsTheCall = ({ code }: Failure): boolean => code in NUMBERS;

export const errorDocument = ({ code, message, hint = "" }: Failure, cniVersion: string): string =>
  JSON.stringify({ cniVersion, code: NUMBERS[code], msg: reword(message), details: reword(hint) });

/** containerd and cri-dockerd treat a DEL error that contains one of these phrases as a success. */
function reword(text: string): string {
  return text.replace(/not found|no such file or directory/gi, (phrase) => phrase.replaceAll(" ", "-"));
}
