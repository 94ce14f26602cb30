// Shows the page that the address names, and keeps it fresh.
//
// A page is an object with these members:
//   tab                             the index of its link in the header
//   title(parameters)               for the window
//   head(parameters)                built once, so that typing is not disturbed
//   load(get, parameters)           asks the broker, every few seconds
//   body(data, parameters, memory)  built from each answer
//   tools(data, parameters)         optional: buttons for the heading, built from each answer
//   still                           optional: load once, and again only after `refresh()`
// In place of `load` and `body` it may have a loop of its own:
//   run({parameters, memory, signal, get, draw, tools})
// That ends when `signal` is aborted, and the shell shows an error that it throws. If that error
// may pass, the loop is started again once the broker answers.
// `memory` is a Map that lasts from one answer to the next, and is there again after Back.

import { get, pause } from "./api.js";
import { el, patch } from "./dom.js";
import { visible } from "./format.js";
import { values } from "./forms.js";
import { PAGES } from "./routes.js";
import "./shell/account.js";
import { capture, enter, restore, restoreFocus } from "./shell/position.js";
import { clearNotices, explanation, isPassing, showBroker, showFailure } from "./shell/status.js";
import { address, empty, here, link } from "./widgets.js";

const PAUSE_MS = 2000;
const LONGEST_PAUSE_MS = 10_000;
const TYPING_MS = 150;

const NOT_FOUND = {
  title: () => "Not found",
  head: () => [],
  run: ({ draw }) =>
    draw([empty("Not found", "There is no such page.", link("", {}, "Go to the cluster"))]),
};

const [head, body] = ["head", "body"].map((id) => document.getElementById(id));
let visit = new AbortController();
let waiting = new AbortController(); // aborted to ask again at once
let outdated = false; // whether a page that holds still must load again
let shown = {};
let typing;

/** Call `ask` again and again. The more an answer costs the broker, the less often it is asked. */
async function poll(signal, ask) {
  while (!signal.aborted) {
    const started = performance.now();
    const woken = AbortSignal.any([signal, (waiting = new AbortController()).signal]);
    await ask();
    const cost = performance.now() - started;
    await pause(Math.min(Math.max(PAUSE_MS, 8 * cost), LONGEST_PAUSE_MS), woken);
    while (document.hidden && !woken.aborted) await pause(PAUSE_MS, woken);
  }
}

/** Keep the page's body and the broker's state fresh. `arrived` is called after the first drawing. */
function follow(page, parameters, entry, arrived) {
  visit.abort();
  const { signal } = (visit = new AbortController());
  const ask = (view, asked, stop) => get(view, asked, AbortSignal.any([signal, stop ?? signal]));
  const draw = (children) => {
    if (signal.aborted) return;
    patch(body, children);
    body.ariaBusy = null;
    if (!entry.shown) arrived?.();
    entry.shown = true;
  };
  const tools = (children) => {
    const place = head.querySelector(".actions");
    if (place && !signal.aborted) patch(place, children ?? []);
  };
  let hasFigures = false;
  let settled = false; // whether only the broker's state is left to ask for
  let interrupted = false; // whether the page's own loop has ended for want of the broker
  let notes = [];

  function failed(error) {
    if (error.status == null) throw error; // a fault in the page's script
    if (signal.aborted) return;
    draw([explanation(error)]);
  }

  async function load() {
    const data = await page.load(ask, parameters);
    if (signal.aborted) return;
    showBroker(data.broker);
    tools(page.tools?.(data, parameters));
    draw(page.body(data, parameters, entry.memory));
    [hasFigures, settled, notes] = [true, page.still, data.broker.notes];
  }

  async function check() {
    const { broker } = await ask("status");
    if (!signal.aborted) showBroker({ ...broker, notes });
  }

  async function run() {
    interrupted = false;
    try {
      await page.run({ parameters, memory: entry.memory, signal, get: ask, draw, tools });
    } catch (error) {
      interrupted = isPassing(error);
      failed(error);
    }
  }

  if (page.run) run();
  poll(signal, async () => {
    if (outdated) settled = outdated = false;
    const mustRun = page.run && interrupted;
    try {
      await (page.run || settled ? check() : load());
      if (mustRun && !signal.aborted) run();
      if (!signal.aborted) body.classList.remove("stale");
    } catch (error) {
      if (signal.aborted) return;
      const stale = isPassing(error) && (page.run ? entry.shown : hasFigures);
      showFailure(error, stale);
      body.classList.toggle("stale", stale);
      if (stale) return;
      hasFigures = settled = false;
      tools([]);
      failed(error);
    }
  });
}

/** After a turn of the page the mouse wants its top, and the keyboard the button that it is on. */
function showTurnedPage() {
  const focused = document.activeElement;
  if (focused.matches("a:focus-visible")) focused.scrollIntoView({ block: "nearest" });
  else if (focused.closest(".pager")) scrollTo(0, 0);
}

/** The address without the tables' orders and page numbers, on which no head depends. */
function subjectOf([path, parameters]) {
  const others = Object.entries(parameters).filter(([key]) => !/(page|sort)$/.test(key));
  return address(path, Object.fromEntries(others.sort()));
}

function show(event) {
  const [path, parameters] = here();
  const page = PAGES.get(path) ?? NOT_FOUND;
  const title = page.title(parameters) ?? "";
  const [before, entry] = [capture(), enter()];
  const [same, first] = [shown.page === page && shown.title === title, !shown.page];
  const keepsHead = event && shown.subject === subjectOf(here());
  if (keepsHead && !entry.position) entry.memory = shown.memory; // sorting leaves a chart as it is
  shown = { page, title, subject: subjectOf(here()), memory: entry.memory };
  clearTimeout(typing);
  document.querySelectorAll("dialog").forEach((dialog) => dialog.close());
  document.querySelectorAll("header nav a").forEach((tab, index) => {
    tab.ariaCurrent = index === page.tab ? "page" : null;
  });
  document.title = `${visible(title)} · klamm`;
  if (!keepsHead) head.replaceChildren(...[page.head(parameters)].flat(Infinity).filter(Boolean));
  // When only the order, a filter or the page number changes, the old body stays until the new one
  // is there. That keeps the focus and the scroll position.
  body.ariaBusy = "true";
  if (!same) {
    clearNotices();
    body.classList.remove("stale");
    body.replaceChildren(el("p.loading", "Loading…"));
    scrollTo(0, 0);
  }
  if (!restoreFocus(before) && !first && document.activeElement === document.body) {
    head.querySelector("h1")?.focus({ preventScroll: true });
  }
  follow(page, parameters, entry, () => {
    if (entry.position) restore(entry.position);
    else if (same) showTurnedPage();
  });
}

function go(hash) {
  if (hash === location.hash) show();
  else location.hash = hash;
}

// A form of the class `filters` takes effect while it is typed in, and any other on submit.
head.addEventListener("input", ({ target: { form } }) => {
  if (!form?.matches(".filters")) return;
  clearTimeout(typing);
  typing = setTimeout(() => {
    const [path, parameters] = here();
    for (const { name } of form.elements) delete parameters[name];
    const wanted = { ...parameters, page: null, ...values(form) };
    history.replaceState(history.state, "", address(path, wanted));
    const entry = enter();
    shown = { ...shown, subject: subjectOf(here()), memory: entry.memory };
    follow(PAGES.get(path), here()[1], entry);
  }, TYPING_MS);
});
head.addEventListener("submit", (event) => {
  if (event.defaultPrevented) return;
  event.preventDefault();
  if (!event.target.matches(".filters")) go(address(here()[0], values(event.target)));
});
body.addEventListener("click", ({ target }) => {
  if (target.closest("a[href^='#']")?.hash === location.hash) show(); // "Newest", once more
});
addEventListener("refresh", () => {
  outdated = true;
  waiting.abort();
});
addEventListener("online", () => waiting.abort());
addEventListener("visibilitychange", () => document.hidden || waiting.abort());
addEventListener("hashchange", show);
show();
