// The list of records: a line for each, which opens to show its key, value and headers.

import { el, patch } from "../dom.js";
import { bytes, count, hexDump, indented, spaced, time, visible } from "../format.js";
import { downloadAddress } from "../session.js";
import { badge, link, query } from "../widgets.js";
import { openWhole } from "./whole.js";

const PREVIEW_LENGTH = 240;
const TITLES = ["partition", "offset", "time", "key", "value"];
let listCount = 0;

function preview(field) {
  if (!field) return el("i.faint", "null");
  if (!field.size && !field.text) return el("i.faint", "empty");
  if (field.hex) return [badge("tag", "hex"), spaced(field.hex.slice(0, PREVIEW_LENGTH))];
  return el("bdi", visible(field.text.slice(0, PREVIEW_LENGTH)));
}

function opener(place, label, more) {
  const title = `${label} at offset ${count(place.offset)} of partition ${place.partition}`;
  const url = `api/records/download${query({ ...place, part: label.toLowerCase(), ...more })}`;
  return el("button.plain", { type: "button", onclick: () => openWhole(title, url) }, "Open all");
}

function side(place, label, field) {
  if (!field) return [el("h3", label), el("pre", preview(field))];
  const { size, cut, hex, text, schema, undecoded } = field;
  const url = `api/records/download${query({ ...place, part: label.toLowerCase() })}`;
  const named =
    typeof schema === "number" ? link("schema", { id: schema }, `schema ${schema}`) : schema;
  const content = hex ? hexDump(hex) : text ? visible(indented(text)) : preview(field);
  return [
    el(
      "h3",
      label,
      el(
        "span",
        bytes(size),
        schema && [", decoded by ", named],
        cut && ", of which the start is shown",
      ),
      el(
        "div",
        cut && opener(place, label, { decoded: schema && 1 }),
        el("a", { href: downloadAddress(url), download: "" }, "Download"),
      ),
    ),
    undecoded && el("p.undecoded", `Not decoded. ${visible(undecoded)}`),
    el(hex ? "pre.dump" : "pre", content),
  ].filter(Boolean);
}

function headers(place, { headers: some, header_count: all }) {
  const part = (field) =>
    field?.size
      ? [el("bdi", visible(field.text ?? spaced(field.hex))), field.cut && "…"]
      : preview(field);
  const isCut = all > some.length || some.flat().some((field) => field?.cut);
  return [
    el(
      "h3",
      "Headers",
      el("span", all > some.length && `the first ${some.length} of ${count(all)}`),
      isCut && el("div", opener(place, "Headers")),
    ),
    el(
      "dl",
      some.map(([key, value]) => [el("dt", part(key)), el("dd", part(value))]),
    ),
  ];
}

function row(topic, record) {
  if (record.unreadable) return el("p.unreadable", record.unreadable);
  const { partition, offset, key, value } = record;
  const place = { topic, partition, offset };
  const ontoggle = ({ target }) => {
    if (target.childElementCount > 1) return;
    const parts = [side(place, "Key", key), side(place, "Value", value)];
    const onward = el("p.onward", link("records", place, "Read the partition from here"));
    target.append(el("div.record", parts, record.header_count > 0 && headers(place, record), onward));
  };
  return el(
    "details",
    { "data-key": `${partition}:${offset}`, ontoggle },
    el(
      "summary.line",
      el("span.partition", String(partition)),
      el("span.offset", count(offset)),
      el("span.time", time(record.timestamp)),
      el("span.key", preview(key)),
      el("span.value", record.aborted && badge("bad", "Aborted"), preview(value)),
    ),
  );
}

/**
 * Gives a function from records to their list. A record's line is built once, so it stays open
 * while others come and go. One that has only `unreadable` is a sentence in the records' place.
 */
export function recordList(topic) {
  const titles = el("div.line.titles", TITLES.map((title) => el(`span.${title}`, title)));
  const list = el("div.card.records", { "data-key": `list ${++listCount}` });
  const rows = new WeakMap();
  const rowOf = (record) => rows.get(record) ?? rows.set(record, row(topic, record)).get(record);
  return (records) => {
    patch(list, [titles, records.map(rowOf)]);
    return list;
  };
}
