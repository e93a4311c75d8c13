// Tells apart the HTTP statuses with which the API server refuses a request.

import { hasCode } from "../host/failure.ts";

export const HTTP = {
  unauthorized: 401,
  forbidden: 403,
  notFound: 404,
  conflict: 409,
  gone: 410,
  invalid: 422,
  tooMany: 429,
};

/** Whether the server answered with one of these statuses. */
export const isRefusal = (error: unknown, ...statuses: number[]): boolean =>
  statuses.some((status) => hasCode(error, `http-${status}`));

/** Undefined when the server refuses with that status. Any other error is thrown. */
export const unlessRefused = <Value>(status: number, answer: Promise<Value>): Promise<Value | undefined> =>
  answer.catch((error: unknown) => (isRefusal(error, status) ? undefined : Promise.reject(error)));
