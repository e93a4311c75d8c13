export const HTTP = {
  unauthorized: 401,
  forbidden: 403,
  notFound: 404,
  conflict: 409,
  gone: 410,
  invalid: 422,
  tooMany: 429,
};

/** The server has answered, and not with success. */
export class Refusal extends Error {
  status: number;
  constructor(status: number, message: string) {
    super(message);
    this.status = status;
  }
}

export const isRefusal = (error: unknown, ...statuses: number[]): boolean =>
  error instanceof Refusal && statuses.includes(error.status);

/** Undefined when the server refuses with that status. Any other error is thrown. */
export const unlessRefused = <Value>(status: number, answer: Promise<Value>): Promise<Value | undefined> =>
  answer.catch((error: unknown) => (isRefusal(error, status) ? undefined : Promise.reject(error)));
