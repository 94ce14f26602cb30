// Asks the broker. A failure is an Error whose message is for people, and whose `status` is the
// response's, or 0 if there was none.

import { visible } from "./format.js";
import { call } from "./session.js";
import { query } from "./widgets.js";

const TIMEOUT_MS = 20_000;
const ACTION_TIMEOUT_MS = 60_000;
const UNREACHABLE = "The broker does not answer.";

async function ask(url, options) {
  const [status, text] = await call(url, options)
    .then(async (response) => [response.status, await response.text()])
    .catch(() => [0, UNREACHABLE]);
  if (status === 200) return JSON.parse(text);
  const fromProxy = text.trimStart().startsWith("<"); // the broker explains in plain text
  const message = fromProxy || !text ? `${UNREACHABLE} (HTTP ${status})` : visible(text.trim());
  throw Object.assign(new Error(message), { status });
}

export function get(view, parameters = {}, signal = null) {
  const signals = [signal, AbortSignal.timeout(TIMEOUT_MS)].filter(Boolean);
  return ask(`api/${view}${query(parameters)}`, { signal: AbortSignal.any(signals) });
}

export const post = (view, body = {}) =>
  ask(`api/${view}`, {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
    signal: AbortSignal.timeout(ACTION_TIMEOUT_MS),
  });

/** Have the page that is shown ask the broker again at once. */
export const refresh = () => dispatchEvent(new Event("refresh"));

/** Resolves after that time, or as soon as the signal is aborted. */
export const pause = (ms, signal) =>
  new Promise((resolve) => {
    const end = () => {
      clearTimeout(timer);
      signal.removeEventListener("abort", end);
      resolve();
    };
    const timer = setTimeout(end, signal.aborted ? 0 : ms);
    signal.addEventListener("abort", end);
  });
