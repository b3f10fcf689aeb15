// The HTTP client. Each request's outcome sets `state.reachable`.

import { setState } from "../state.js";

export const UNREACHABLE = "The server cannot be reached. Is lipflap serve still running?";
const TIMEOUT = 10000; // ms, for a request that costs the server no work

/** The signed-in user, or null. The server refuses this page's requests under another user's cookie. */
export const account = { user: null };

/**
 * Resolves to the Response. A failure is thrown as an Error with a message fit to show, the HTTP `status` or
 * 0, and `isUnreachable` if the server itself did not answer.
 */
export async function request(path, options) {
  const headers = { ...(account.user && { "Lipflap-User": account.user }), ...options?.headers };
  const response = await fetch(path, { ...options, headers }).catch((error) => {
    if (error.name === "AbortError") throw error;
    return Response.error();
  });
  const isFromServer = response.ok || response.headers.has("Lipflap-Version");
  setState({ reachable: isFromServer });
  if (response.ok) return response;
  throw Object.assign(new Error(isFromServer ? await response.text() : UNREACHABLE), {
    status: response.status,
    isUnreachable: !isFromServer,
  });
}

/** Resolves to the response's JSON. */
export async function fetchJson(path, options) {
  return (await request(path, options)).json();
}

/** As `fetchJson`, but a timeout counts as an unreachable server. */
export function fetchJsonWithTimeout(path, options) {
  return fetchJson(path, { ...options, signal: AbortSignal.timeout(TIMEOUT) });
}

/** The server's "ok", "full" or "draining", or null if it cannot be reached. */
export async function fetchHealth() {
  try {
    return (await fetchJsonWithTimeout("health")).status;
  } catch ({ status, isUnreachable, message }) {
    return status === 503 && !isUnreachable ? JSON.parse(message).status : null;
  }
}
