// Remembers for each entry of the browser's history where the user was: the scroll position, the
// focus, the rows that were open, and the page's `memory`. The browser cannot restore these itself,
// since a page's content arrives after the navigation.

const ENTRIES_KEPT = 30;
const FOCUSABLE = "a, button, input, select, textarea, summary";

const entries = new Map();
let current = null;

history.scrollRestoration = "manual";

const all = (selector) => [...document.querySelectorAll(`main :is(${selector})`)];

/** What an element is known by, once the page has been built anew. */
function identity(element) {
  const row = element.closest("[data-key]")?.dataset.key;
  const choice = element.type === "radio" && element.value;
  const label = element.name || (!element.matches("details, summary") && element.textContent);
  return JSON.stringify([element.tagName, row, label, choice]);
}

const alike = (wanted) => all(FOCUSABLE).filter((element) => identity(element) === wanted);

export function capture() {
  const focused = document.activeElement;
  const known = focused.matches(`main :is(${FOCUSABLE})`) && identity(focused);
  return {
    top: scrollY,
    focus: known && { identity: known, index: alike(known).indexOf(focused) },
    open: all("details[data-key][open]").map(identity),
  };
}

/** Returns whether the element is there. */
export function restoreFocus({ focus }) {
  const element = focus && alike(focus.identity)[focus.index];
  if (element) element.focus({ preventScroll: true });
  return Boolean(element);
}

export function restore(position) {
  for (const details of all("details[data-key]")) {
    if (position.open.includes(identity(details))) details.open = true;
  }
  restoreFocus(position);
  scrollTo(0, position.top);
}

/**
 * Note the position in the entry that is left, and return the entry that the browser is at. That
 * has a `position` if the user has been there before.
 */
export function enter() {
  if (current?.shown) current.position = capture();
  if (!history.state) history.replaceState(Math.random(), "");
  const known = entries.get(history.state);
  current = known && known !== current ? known : { memory: new Map() };
  current.shown = false;
  entries.delete(history.state);
  entries.set(history.state, current);
  if (entries.size > ENTRIES_KEPT) entries.delete(entries.keys().next().value);
  return current;
}
