// The page of a topic's settings, and the form that changes one.

import { post } from "../api.js";
import { el } from "../dom.js";
import { dialog, field, select } from "../forms.js";
import { badge, button, empty, filters, name, table, topicHeading } from "../widgets.js";
import { confirmed } from "./confirmation.js";
import { topicActions } from "./offers.js";

const SOURCES = {
  broker: "This broker",
  "all-brokers": "All brokers",
  file: "The broker's properties",
  default: "Default",
};

const plain = (value) => (value ? name(value) : el("i.faint", "empty"));

/** The readable form first, and below it what a client would be told. */
const amount = (value, readable) =>
  readable ? [readable, el("small.mono", value)] : plain(value);

function editor({ value, readable, choices, example }) {
  if (choices.length) {
    const options = [...new Set([...choices, value])].map((each) => [each, each || "empty"]);
    return select("Value", { name: "value", value }, options);
  }
  const isExact = readable && !readable.startsWith("about");
  const hint = example && `Give ${example}.`;
  return field("Value", { name: "value", value: isExact ? readable : value }, hint);
}

function change(topic, topic_id, setting, to_default) {
  const fallback = setting.readable_default ?? (setting.default || "empty");
  const what = el("b", setting.name);
  dialog({
    title: to_default ? "Use the default" : ["Change ", setting.name],
    submit: to_default ? "Use the default" : "Save",
    content: to_default
      ? el("p", what, " will go from ", setting.readable ?? plain(setting.value), ` to ${fallback}.`)
      : [el("p.faint", `${setting.meaning} The default is ${fallback}.`), editor(setting)],
    changed: (values, { show }) => show(),
    action(values, controls) {
      const form = { ...values, topic, topic_id, setting: setting.name, to_default };
      return confirmed(topic, controls, post("settings/change", form));
    },
  });
}

function buttons(topic, topicId, setting) {
  const one = (label, toDefault) => {
    const made = button(label, () => change(topic, topicId, setting, toDefault));
    made.ariaLabel = `${label}: ${setting.name}`;
    made.dataset.key = label;
    return made;
  };
  return el("div.edits", setting.source === "topic" && one("Use default", true), one("Change", false));
}

export const settings = {
  tab: 1,
  title: (parameters) => parameters.name,
  head: (parameters) => [
    topicHeading(parameters.name, "Settings", topicActions(parameters.name)),
    el(
      "div.setting-filters",
      filters("Find a setting", parameters, "show", { "": "All", changed: "Changed" }),
    ),
  ],
  load: (get, parameters) => get("settings", parameters),
  body({ rows, sort, offer }, parameters, memory) {
    if (!memory.has("topicId")) memory.set("topicId", offer.topic_id);
    if (!rows.length && parameters.search) return [empty("No setting matches", "Try another word.")];
    if (!rows.length) return [empty("Nothing is changed", "This topic has the brokers' defaults.")];
    const columns = [
      "Setting.setting:name",
      "Value.amount:value",
      "Default.amount.wide:default",
      "Set by.wide:rank",
    ];
    const mayChange = offer.allowed.includes("change");
    const line = (row) => [
      [el("b", row.name), el("small", row.meaning)],
      [row.source === "topic" && badge("tag.changed", "Changed"), amount(row.value, row.readable)],
      amount(row.default, row.readable_default),
      [SOURCES[row.source] ?? "This topic", row.property && el("small.mono", row.property)],
      ...(mayChange ? [buttons(parameters.name, memory.get("topicId"), row)] : []),
    ];
    if (mayChange) columns.push(".number");
    return [el("div.settings", table(columns, rows.map(line), { sort }))];
  },
};
