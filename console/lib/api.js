// The client of the processor's HTTP API.

/** @import { Json } from "./json.js" */

const BACKLOG_POLL_DELAY_MS = 30;

let handleUnauthorized = () => {};

/**
 * Stores `token` for the lifetime of the tab only, because another program may later listen on the same origin.
 * @param {string} token
 */
export function setToken(token) {
  sessionStorage.setItem("token", token);
}

/** Sets the function that is called when a response has status 401. @param {() => void} handler */
export function setUnauthorizedHandler(handler) {
  handleUnauthorized = handler;
}

/**
 * Sends a request to `api/<endpoint>` and returns the response body. If the request fails, it rejects with an error
 * that has the HTTP `status` and the response's `findings`, if any.
 * @param {string} method @param {string} endpoint @param {Json} [body] @returns {Promise<Json>}
 */
export async function callApi(method, endpoint, body) {
  // `fetch` throws on a header value with characters outside Latin-1.
  const headers = { authorization: `Bearer ${sessionStorage.getItem("token")?.replace(/[^!-~]/g, "?")}` };
  const response = await fetch(`api/${endpoint}`, { method, headers, body: JSON.stringify(body) }).catch(() => {
    throw new Error("The processor is not responding.");
  });
  const result = await response.json();
  if (response.ok) return result;
  if (response.status === 401) handleUnauthorized();
  throw Object.assign(new Error(result.error), { status: response.status, findings: result.findings });
}

/** @param {number} durationMs */
export const sleep = (durationMs) => new Promise((resolve) => setTimeout(resolve, durationMs));

/**
 * Calls `poll` now and then every `intervalMs` until `signal` aborts, except while the tab is hidden.
 * `poll` returns true if more data is available, which shortens the next delay.
 * @param {number} intervalMs @param {AbortSignal} signal @param {() => Promise<unknown>} poll
 * @param {(error: Error) => void} onError
 */
export async function startPolling(intervalMs, signal, poll, onError = () => {}) {
  while (!signal.aborted) {
    const hasMoreData = !document.hidden && (await poll().catch(onError));
    await sleep(hasMoreData === true ? BACKLOG_POLL_DELAY_MS : intervalMs);
  }
}
