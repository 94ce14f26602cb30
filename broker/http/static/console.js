// Shows the page that the address names, and keeps it fresh.
//
// A page has a `head`, built once so that typing is not disturbed, and a `body`, built from each
// answer that `load` brings. Its `memory` lasts from one answer to the next, for rates and charts.

import { cluster } from "./pages/cluster.js";
import { el, patch } from "./dom.js";
import { visible } from "./format.js";
import { group, groups } from "./pages/groups.js";
import { records } from "./pages/records.js";
import { topic, topics } from "./pages/topics.js";
import { address, badge, empty, link, query } from "./widgets.js";

const PAGES = new Map(Object.entries({ "": cluster, topics, topic, records, groups, group }));
const PAUSE_MS = 2000;
const LONGEST_PAUSE_MS = 10_000;
const TIMEOUT_MS = 20_000;
const TYPING_MS = 150;
const UNREACHABLE = "The broker does not answer.";

const [head, notices, body, status] = ["head", "notices", "body", "status"].map((id) =>
  document.getElementById(id),
);
let visit = new AbortController();
let typing;

function here() {
  const [, path, parameters] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/);
  return [path, Object.fromEntries(new URLSearchParams(parameters))];
}

/** Throws an Error whose message is for people. Its `status` is 0 if there was no answer. */
async function get(signal, view, parameters = {}) {
  const options = { signal: AbortSignal.any([signal, AbortSignal.timeout(TIMEOUT_MS)]) };
  const [status, text] = await fetch(`api/${view}${query(parameters)}`, options)
    .then(async (response) => [response.status, await response.text()])
    .catch(() => [0, UNREACHABLE]);
  if (status !== 200) throw Object.assign(new Error(visible(text.trim())), { status });
  return JSON.parse(text);
}

function showAnswer({ id, problems, notes }) {
  patch(status, [
    problems.length ? badge("bad", `Broker ${id} is unhealthy`) : badge("good", `Broker ${id}`),
  ]);
  patch(notices, [
    problems.map((text) => el("p.notice.bad", text)),
    notes.length > 0 && el("p.notice.warn", `Some figures are missing. ${notes.join(" ")}`),
  ]);
}

/** Figures that have only gone stale stay on the page, dimmed. Returns whether they have. */
function showFailure(error, hasFigures) {
  const passing = error.status === 0 || error.status >= 500;
  patch(status, [passing ? badge("bad", "Unavailable") : badge("good", "Connected")]);
  if (passing && hasFigures) {
    patch(notices, [
      el("p.notice.bad", `${error.message} These are the last figures. Trying again…`),
    ]);
    return true;
  }
  const title = { 400: "That cannot be shown", 403: "Records are not shown", 404: "Not found" };
  patch(notices, []);
  patch(body, [empty(title[error.status] ?? "Unavailable", error.message)]);
  return false;
}

const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

async function follow(page, parameters) {
  visit.abort();
  const { signal } = (visit = new AbortController());
  const memory = new Map();
  let hasFigures = false;
  while (!signal.aborted) {
    const started = performance.now();
    const data = await page
      .load((...asked) => get(signal, ...asked), parameters)
      .catch((error) => error);
    if (signal.aborted) return;
    const failed = data instanceof Error;
    if (!failed) {
      showAnswer(data.broker);
      patch(body, page.body(data, parameters, memory));
    }
    hasFigures = !failed || showFailure(data, hasFigures);
    body.classList.toggle("stale", failed && hasFigures);
    if (page.still && (!failed || [400, 403].includes(data.status))) return;
    // The more an answer costs the broker, the less often it is asked.
    await pause(Math.min(Math.max(PAUSE_MS, 8 * (performance.now() - started)), LONGEST_PAUSE_MS));
    while (document.hidden && !signal.aborted) await pause(PAUSE_MS / 4);
  }
}

function show() {
  const [path, parameters] = here();
  const page = PAGES.get(path);
  clearTimeout(typing);
  document.querySelectorAll("nav a").forEach((tab, index) => {
    tab.ariaCurrent = index === page?.tab ? "page" : null;
  });
  notices.replaceChildren();
  body.classList.remove("stale");
  scrollTo(0, 0);
  if (!page) {
    visit.abort();
    head.replaceChildren();
    body.replaceChildren(
      empty("Not found", "There is no such page.", link("", {}, "Go to the cluster")),
    );
    return;
  }
  document.title = `${visible(page.title(parameters) ?? "")} · klamm`;
  head.replaceChildren(page.head(parameters));
  body.replaceChildren(el("p.loading", "Loading…"));
  follow(page, parameters);
}

function go(hash) {
  if (hash === location.hash) show();
  else location.hash = hash;
}

const fields = (form) => Object.fromEntries(new FormData(form));

head.addEventListener("input", ({ target: { form } }) => {
  if (!form.matches(".filters")) return;
  clearTimeout(typing);
  typing = setTimeout(() => {
    const [path] = here();
    history.replaceState(null, "", address(path, fields(form)));
    follow(PAGES.get(path), fields(form));
  }, TYPING_MS);
});
head.addEventListener("submit", (event) => {
  event.preventDefault();
  if (!event.target.matches(".filters")) go(address(here()[0], fields(event.target)));
});
body.addEventListener("click", ({ target }) => {
  if (target.closest("a")?.hash === location.hash) show(); // "Newest", once more
});
addEventListener("hashchange", show);
show();
