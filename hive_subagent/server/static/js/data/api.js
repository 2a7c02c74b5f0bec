// The HTTP client for the daemon's API. Every failure throws an `ApiError`.

import { token } from "./token.js";

const READ_TIMEOUT_MS = 15_000;
const SLOW_READ_TIMEOUT_MS = 120_000;

export class ApiError extends Error {
  /** `details` are the other fields of the daemon's reply. */
  constructor(kind, message, details = {}) {
    super(message);
    this.kind = kind;
    this.details = details;
  }
}

export function throwUnreachable() {
  throw new ApiError("unreachable", "The daemon does not answer.");
}

export async function sendRequest(path, { headers, ...options }) {
  const sentToken = token.value;
  const response = await fetch(`api/${path}`, {
    ...options,
    headers: { ...headers, authorization: `Bearer ${sentToken}` },
    cache: "no-store", // keeps subagent output out of the disk cache
  }).catch(throwUnreachable);
  if (response.ok || response.status === 304) return response;
  if (response.status === 401) token.reject(sentToken);
  // A proxy's error page is not JSON.
  const reply = await response.json().catch(() => ({}));
  const { kind = "unreachable", error = `HTTP ${response.status}`, ...details } = reply;
  throw new ApiError(kind, error.replace(`${kind}: `, ""), details);
}

/** GET `path`. The returned `data` is null if `etag` still matches. */
export async function fetchJson(path, { etag, signal, slow } = {}) {
  const timeout = AbortSignal.timeout(slow ? SLOW_READ_TIMEOUT_MS : READ_TIMEOUT_MS);
  const response = await sendRequest(path, {
    headers: etag && { "if-none-match": etag },
    signal: AbortSignal.any([timeout, signal].filter(Boolean)),
  });
  return {
    data: response.status === 304 ? null : await response.json().catch(throwUnreachable),
    etag: response.headers.get("etag"),
    access: response.headers.get("hive-access"),
  };
}

export async function sendJson(method, path, body, extraHeaders) {
  const headers = { "content-type": "application/json", ...extraHeaders };
  const response = await sendRequest(path, { method, headers, body: JSON.stringify(body) });
  return response.json().catch(throwUnreachable);
}
