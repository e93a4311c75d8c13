import * as z from "zod/mini";

const NAME = /^[a-zA-Z0-9][a-zA-Z0-9_.-]*$/;
export const NAME_RULE = "must start with a letter or digit, and hold only letters, digits, '_', '.' and '-'";

/** Container IDs and network names share one alphabet, and neither has a length limit. */
export const isName = (text: string): boolean => NAME.test(text);
export const name = () => z.string().check(z.regex(NAME, NAME_RULE));

export function isInterfaceName(text: string): boolean {
  return /^[^\s/:]+$/.test(text) && Buffer.byteLength(text) <= 15 && text !== "." && text !== "..";
}

/** Words for the first fault. zod's own come with a locale, which would cost every call its load time. */
export function describeInvalid(error: z.core.$ZodError): string {
  const [issue] = error.issues;
  if (!issue) return "is invalid";
  const field = issue.path.map(String).join(".") || "the value";
  if (issue.code === "invalid_type") return `${field} must be of type ${issue.expected}`;
  if (issue.code === "invalid_value") return `${field} must be ${issue.values.map(String).join(" or ")}`;
  if (issue.code === "too_small") return `${field} must be at least ${issue.minimum}`;
  if (issue.code === "too_big") return `${field} must be at most ${issue.maximum}`;
  return `${field} ${issue.message === "Invalid input" ? "is invalid" : issue.message}`;
}

/** Parses JSON from outside, or throws an error that names the faulty field. */
export function decode<Schema extends z.ZodMiniType>(schema: Schema, json: string): z.output<Schema> {
  let value: unknown;
  try {
    value = JSON.parse(json);
  } catch (error) {
    throw new Error(`it is not valid JSON (${error instanceof Error ? error.message : error})`);
  }
  return validate(schema, value);
}

export function validate<Schema extends z.ZodMiniType>(schema: Schema, value: unknown): z.output<Schema> {
  const parsed = schema.safeParse(value);
  if (!parsed.success) throw new Error(describeInvalid(parsed.error));
  return parsed.data;
}
