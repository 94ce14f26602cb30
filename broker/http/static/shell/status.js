// The broker's state in the header, and the notices above a page.

import { patch } from "../dom.js";
import { badge, empty, notice } from "../widgets.js";

const TITLES = { 400: "That cannot be shown", 403: "Not allowed", 404: "Not found" };

const [notices, status] = ["notices", "status"].map((id) => document.getElementById(id));

/** Whether a failure is the broker's own, so that asking again may cure it. */
export const isPassing = (error) => error.status === 0 || error.status >= 500;

export const explanation = (error) => empty(TITLES[error.status] ?? "Unavailable", error.message);

export const clearNotices = () => notices.replaceChildren();

/** Show the `broker` of an answer. Other modules can listen for the event `answer`. */
export function showBroker(broker) {
  const { id, problems, notes } = broker;
  patch(status, [
    problems.length ? badge("bad", `Broker ${id} is unhealthy`) : badge("good", `Broker ${id}`),
  ]);
  patch(notices, [
    problems.map((text) => notice("bad", text)),
    notes.length > 0 && notice("warn", `Some figures are missing. ${notes.join(" ")}`),
  ]);
  dispatchEvent(new CustomEvent("answer", { detail: broker }));
}

export function showFailure(error, isStale) {
  patch(status, [isPassing(error) ? badge("bad", "Unavailable") : badge("good", "Connected")]);
  patch(notices, [
    isStale && notice("bad", `${error.message} These are the last figures. Trying again…`),
  ]);
}
