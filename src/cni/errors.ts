export const ErrorCode = {
  incompatibleVersion: 1,
  badEnvironment: 4,
  io: 5,
  undecodable: 6,
  badConfig: 7,
  rulesMissing: 100,
} as const;

export class CniError extends Error {
  readonly code: number;
  readonly details: string;

  constructor(code: number, message: string, details = "") {
    super(message);
    this.code = code;
    this.details = details;
  }
}

export function errorDocument(error: CniError, cniVersion: string): string {
  return JSON.stringify({ cniVersion, code: error.code, msg: reword(error.message), details: reword(error.details) });
}

/** containerd and cri-dockerd take a DEL error with one of these phrases for a success. */
function reword(text: string): string {
  return text.replace(/not found|no such file or directory/gi, (phrase) => phrase.replaceAll(" ", "-"));
}
