// The record browser. It holds still: a page is read once, and again only when asked.

import { el } from "../dom.js";
import { bytes, count, hexDump, indented, spaced, time, visible } from "../format.js";
import { address, badge, empty, heading, link, name, step } from "../widgets.js";

const PREVIEW_LENGTH = 240;

function preview(field) {
  if (!field) return el("i.faint", "null");
  if (!field.size) return el("i.faint", "empty");
  if (field.hex) return [badge("tag", "hex"), spaced(field.hex.slice(0, PREVIEW_LENGTH))];
  return el("bdi", visible(field.text.slice(0, PREVIEW_LENGTH)));
}

function whole(label, field) {
  const size = field && bytes(field.size) + (field.cut ? ", of which the start is shown" : "");
  const content = () => (field.hex ? hexDump(field.hex) : visible(indented(field.text)));
  return [
    el("h3", label, el("span", size)),
    el(field?.hex ? "pre.dump" : "pre", field?.size ? content() : preview(field)),
  ];
}

function headers({ headers: some, header_count: all }) {
  const part = (field) =>
    field?.size
      ? [el("bdi", visible(field.text ?? spaced(field.hex))), field.cut && "…"]
      : preview(field);
  return (
    all > 0 && [
      el(
        "h3",
        "Headers",
        el("span", all > some.length && `the first ${some.length} of ${count(all)}`),
      ),
      el(
        "dl",
        some.map(([key, value]) => [el("dt", part(key)), el("dd", part(value))]),
      ),
    ]
  );
}

function row(record) {
  if (record.unreadable) {
    const range = `Offsets ${count(record.offset)} to ${count(record.last_offset)}`;
    return el("p.unreadable", `${range} cannot be shown. ${record.unreadable}`);
  }
  return el(
    "details",
    el(
      "summary.line",
      el("span.offset", count(record.offset)),
      el("span.time", time(record.timestamp)),
      el("span.key", preview(record.key)),
      el("span.value", record.aborted && badge("bad", "Aborted"), preview(record.value)),
    ),
    el("div.record", whole("Key", record.key), whole("Value", record.value), headers(record)),
  );
}

function list(data) {
  if (data.start === data.end) return empty("No records", "This partition is empty.");
  if (!data.records.length) {
    const reason =
      data.first >= data.end
        ? "Nothing has been written at this offset yet."
        : "These offsets hold no records that a consumer would be given.";
    return empty("No records here", reason);
  }
  const titles = ["offset", "time", "key", "value"].map((title) => el(`span.${title}`, title));
  return el("div.card.records", el("div.line.titles", titles), data.records.map(row));
}

function field(label, attributes) {
  return el(
    "label",
    label,
    el("input", { inputmode: "numeric", autocomplete: "off", ...attributes }),
  );
}

export const records = {
  tab: 1,
  still: true,
  title: (parameters) => parameters.topic,
  head: ({ topic, partition = 0, offset }) =>
    heading(
      [link("topics", {}, "Topics"), link("topic", { name: topic }, name(topic))],
      "Records",
      el(
        "form.seek",
        el("input", { type: "hidden", name: "topic", value: topic }),
        field("Partition", { name: "partition", value: partition }),
        field("From offset", { name: "offset", value: offset, placeholder: "Newest" }),
        el("button.button", "Show"),
      ),
    ),
  load: (get, parameters) => get("records", parameters),
  body(data, { topic, partition = 0 }) {
    const to = (position) => address("records", { topic, partition, ...position });
    const [older, newer] = [data.first > data.start, data.next < data.end];
    const extent =
      data.start === data.end
        ? "no offsets"
        : `offsets ${count(data.start)} to ${count(data.end - 1)}`;
    const steps = () =>
      el(
        "div.pager",
        el(
          "span",
          `Partition ${partition} holds ${extent}`,
          data.partitions > 1 && `. The topic has ${count(data.partitions)} partitions.`,
        ),
        step("Oldest", older && to({ offset: data.start })),
        step("Older", older && to({ before: data.first })),
        step("Newer", newer && to({ offset: data.next })),
        step("Newest", to({})),
      );
    return [steps(), list(data), data.records.length > 15 && steps()];
  },
};
