// The pieces that pages share. A page's whole state is in its address: #/topics?search=orders.

import { el, patch } from "./dom.js";
import { count, escaped } from "./format.js";

export function query(parameters) {
  const given = Object.entries(parameters).filter(([, value]) => value != null && value !== "");
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

export const address = (page, parameters = {}) => `#/${page}${query(parameters)}`;

/** The page that the address names, and its parameters. */
export function here() {
  const [, path, parameters] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/);
  return [path, Object.fromEntries(new URLSearchParams(parameters))];
}

export const link = (page, parameters, ...content) =>
  el("a", { href: address(page, parameters) }, content);

const LONGEST_NAME = 300;
// Characters without a shape, and spaces that are not between two words.
const UNSEEN = /([\p{C}\p{Default_Ignorable_Code_Point}\u2800]|[^\P{Z} ]|^ | $|(?<= ) )/u;
const UNSEEN_OR_COMBINING = new RegExp(UNSEEN.source.replace("(", "(\\p{M}|"), "u");

function digest(text) {
  let hash = 0x811c9dc5; // FNV-1a
  for (const character of text) hash = Math.imul(hash ^ character.codePointAt(0), 0x01000193);
  return (hash >>> 0).toString(16).padStart(8, "0");
}

/** Text in which every character can be seen. */
export function spelled(text) {
  const pieces = text.split(text === text.normalize() ? UNSEEN : UNSEEN_OR_COMBINING);
  return pieces.map((piece, index) => (index % 2 ? el("span.escape", escaped(piece)) : piece));
}

/** Lets a long name wrap between its words. */
const breakable = (piece) =>
  piece.length > 12
    ? piece.split(/(?<=[._,:/])/).map((word, index) => [index > 0 && el("wbr"), word])
    : piece;

/**
 * A name that a client chose. It wraps and is never cut off, so that two names never look alike.
 * Of one that is longer than any topic's, a digest stands for the middle.
 */
export function name(text) {
  if (!text) return el("i.faint", "unnamed");
  const characters = [...text];
  if (characters.length <= LONGEST_NAME) return el("bdi.whole", spelled(text).map(breakable));
  const [start, end] = [characters.slice(0, 100), characters.slice(-100)];
  const middle = el("span.escape", `…${digest(text)}…`);
  return el("bdi.whole", spelled(start.join("")), middle, spelled(end.join("")));
}

export const badge = (tone, text) => el(`span.badge.${tone}`, text);

export const empty = (title, text, ...more) =>
  el("div.card.empty", el("h3", title), el("p", text), more);

export const section = (title, aside, ...content) =>
  el("section", el("div.caption", el("h2", title), el("span", aside)), content);

export const stats = (...entries) =>
  el(
    "dl.card.stats",
    entries.map(([label, value, tone, hint]) =>
      el("div", el("dt", label), el(tone ? `dd.${tone}` : "dd", value), hint ? el("dd.hint", hint) : null),
    ),
  );

/** The shell fills `.actions` with what the page's `tools` gives. */
export const heading = (crumbs, title, ...tools) =>
  el(
    "div.heading",
    el("div", crumbs.length > 0 && el("div.crumbs", crumbs), el("h1", { tabindex: -1 }, title)),
    el("div.tools", tools, el("div.actions")),
  );

/** Links to the parts of one subject. Each is [label, page, parameters]. */
export const tabs = (current, entries) =>
  el(
    "div.tabs",
    entries.map(([label, page, parameters]) =>
      el("a", { href: address(page, parameters), "aria-current": label === current && "page" }, label),
    ),
  );

/** The head of each of a topic's pages. */
export const topicHeading = (topic, current, ...tools) => [
  heading([link("topics", {}, "Topics")], name(topic), tools),
  tabs(current, [
    ["Partitions", "topic", { name: topic }],
    ["Records", "records", { topic }],
    ["Groups", "topic-groups", { name: topic }],
    ["Settings", "settings", { name: topic }],
  ]),
];

function columnTitle({ title, classes, field }, { sort, parameter, onsort }) {
  const selector = ["th", ...classes].join(".");
  if (!field) return el(selector, title);
  const direction = { [field]: "ascending", [`-${field}`]: "descending" }[sort];
  const descend = direction ? direction === "ascending" : classes.includes("number");
  const wanted = descend ? `-${field}` : field;
  const [page, parameters] = here();
  if (parameter === "sort") parameters.page = null; // any other belongs to a table without pages
  const control = onsort
    ? el("button", { type: "button", onclick: (event) => onsort(wanted, event.target) }, title)
    : link(page, { ...parameters, [parameter]: wanted }, title);
  return el(selector, { "aria-sort": direction }, control);
}

/**
 * A column is "Title.class.class:field". The class `number` aligns right, `wide` hides on a phone,
 * and `name` and `text` wrap. With a field the title is a link that asks for that order: `sort` is
 * the order in force, and `parameter` is its name in the address. With `onsort` the title is a
 * button instead. A `stacked` table shows each row as a block on a phone, for when no column can be
 * left out.
 */
export function table(columns, rows, { sort, parameter = "sort", onsort, stacked } = {}) {
  const kinds = columns.map((column) => {
    const [look, field] = column.split(":");
    const [title, ...classes] = look.split(".");
    return { title, classes, field };
  });
  const line = (row) => {
    const cells = kinds.map(({ title, classes }, at) =>
      el(["td", ...classes].join("."), { "data-title": stacked && title }, row[at]),
    );
    const own = cells[0].querySelector("a, bdi, b") ?? cells[0]; // without remarks, which change
    return el("tr", { "data-key": own.textContent }, cells);
  };
  const titles = kinds.map((column) => columnTitle(column, { sort, parameter, onsort }));
  const parts = [el("thead", el("tr", titles)), el("tbody", rows.map(line))];
  return el("div.card.scroll", el(stacked ? "table.stacked" : "table", parts));
}

/** Sorts items that are all in the browser as the broker would, with unknown values last. */
export function ordered(items, sort = "") {
  const [field, sign] = sort.startsWith("-") ? [sort.slice(1), -1] : [sort, 1];
  const key = (item) => item[field]?.toLowerCase?.() ?? item[field];
  const compare = (a, b) => (a == null) - (b == null) || sign * ((a > b) - (a < b));
  return items.toSorted((a, b) => compare(key(a), key(b)));
}

/** A table that sorts in place, since a change of the address would close its dialog. */
export function dialogTable(columns, items, line, sort) {
  const onsort = (wanted, title) =>
    patch(title.closest(".scroll"), [...dialogTable(columns, items, line, wanted).childNodes]);
  return table(columns, ordered(items, sort).map(line), { sort, onsort });
}

/** A link that looks like a button. Without `href` it is greyed out, and can still hold the focus. */
export const step = (label, href) =>
  href
    ? el("a.button", { href }, label)
    : el("a.button.off", { tabindex: -1, "aria-disabled": "true" }, label);

/** The tone is `primary`, `danger` or none. */
export const button = (label, onclick, tone) =>
  el(tone ? `button.button.${tone}` : "button.button", { type: "button", onclick }, label);

export const notice = (tone, ...content) => el(`p.notice.${tone}`, content);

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

export const searchBox = (label, key, parameters) =>
  el("input", {
    type: "search",
    name: key,
    value: parameters[key],
    placeholder: label,
    "aria-label": label,
    autocomplete: "off",
    spellcheck: "false",
  });

/** A search box, and perhaps a choice among the values of one parameter. */
export function filters(label, parameters, key, options) {
  const option = ([value, text]) => {
    const checked = value === (parameters[key] ?? "");
    return el("label", el("input", { type: "radio", name: key, value, checked }), text);
  };
  return el(
    "form.filters",
    searchBox(label, "search", parameters),
    options && el("div.choice", Object.entries(options).map(option)),
  );
}
