import type { RequestOptions } from "node:https";
import { readText } from "../host/files.ts";

export interface Credentials {
  server: string;
  /** Asked before each request, because tokens and certificates rotate. */
  authorize(): Promise<RequestOptions>;
}

export const bearerIn = (path: string) => ({ authorization: `Bearer ${readText(path).trim()}` });
