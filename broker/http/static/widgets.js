// The pieces that pages share. A page's whole state is in its address: #/topics?search=orders.

import { el } from "./dom.js";
import { count, visible } from "./format.js";

export function query(parameters) {
  const given = Object.entries(parameters).filter(([, value]) => value != null && value !== "");
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

export const address = (page, parameters = {}) => `#/${page}${query(parameters)}`;

export const link = (page, parameters, ...content) =>
  el("a", { href: address(page, parameters) }, content);

/** A name that a client chose. */
export const name = (text) => (text ? el("bdi", visible(text)) : el("i.faint", "unnamed"));

export const badge = (tone, text) => el(`span.badge.${tone}`, text);

export const empty = (title, text, ...more) =>
  el("div.card.empty", el("h3", title), el("p", text), more);

export const section = (title, aside, ...content) =>
  el("section", el("div.caption", el("h2", title), el("span", aside)), content);

export const stats = (...entries) =>
  el(
    "dl.card.stats",
    entries.map(([label, value, tone]) =>
      el("div", el("dt", label), el(tone ? `dd.${tone}` : "dd", value)),
    ),
  );

export const heading = (crumbs, title, ...tools) =>
  el(
    "div.heading",
    el("div", crumbs.length > 0 && el("div.crumbs", crumbs), el("h1", title)),
    el("div.tools", tools),
  );

/** A column is "Title.class.class": `number` aligns right, and `wide` hides on a phone. */
export function table(columns, rows) {
  const kinds = columns.map((column) => column.split("."));
  const cell = (tag, index, content) => el([tag, ...kinds[index].slice(1)].join("."), content);
  return el(
    "div.card.scroll",
    el(
      "table",
      el(
        "thead",
        el(
          "tr",
          kinds.map(([title], index) => cell("th", index, title)),
        ),
      ),
      el(
        "tbody",
        rows.map((row) =>
          el(
            "tr",
            row.map((content, index) => cell("td", index, content)),
          ),
        ),
      ),
    ),
  );
}

/** A link that looks like a button, and is greyed out without `href`. */
export const step = (label, href) => el(href ? "a.button" : "span.button.off", { href }, label);

export function pager(page, parameters, { page: at, size, total }) {
  if (total <= size) return null;
  const last = Math.ceil(total / size) - 1;
  const to = (label, target) =>
    step(label, target !== at && address(page, { ...parameters, page: target || null }));
  const range = `${count(at * size + 1)}–${count(Math.min((at + 1) * size, total))}`;
  return el(
    "div.pager",
    el("span", `${range} of ${count(total)}`),
    to("First", 0),
    to("Previous", Math.max(at - 1, 0)),
    to("Next", Math.min(at + 1, last)),
    to("Last", last),
  );
}

/** A search box, and a choice between two values of one parameter. */
export function filters(label, parameters, key, options) {
  const box = { type: "search", name: "search", placeholder: label, "aria-label": label };
  const option = ([value, text]) => {
    const checked = value === (parameters[key] ?? "");
    return el("label", el("input", { type: "radio", name: key, value, checked }), text);
  };
  return el(
    "form.filters",
    el("input", { ...box, value: parameters.search, autocomplete: "off", spellcheck: "false" }),
    el("div.choice", Object.entries(options).map(option)),
  );
}

/** `partitions` counts them by condition. */
export function condition({ offline, under_replicated: behind }) {
  if (offline) return badge("bad", `${count(offline)} offline`);
  return behind ? badge("warn", `${count(behind)} under-replicated`) : badge("good", "In sync");
}

export const sum = (counts) => Object.values(counts).reduce((total, each) => total + each, 0);
