// The search form. Its fields are the page's address, so a search can be linked.

import { el } from "../dom.js";
import { time } from "../format.js";
import { field, row, select } from "../forms.js";

const STARTS = [
  ["", "Newest first"],
  ["oldest", "Oldest first"],
  ["time", "From a time"],
  ["offset", "From an offset"],
  ["live", "Live tail"],
];

const TIME =
  /^(\d{4})-(\d\d?)-(\d\d?)(?:[ T]+(\d\d?):(\d\d)(?::(\d\d)(?:[.,](\d{1,9}))?)?)?\s*(Z|UTC|[+-][01]\d(?::?[0-5]\d)?)?$/i;
const HOW = "Give the time as 2024-05-17 14:30, with UTC or +02:00 after it for another zone.";

/** Milliseconds since 1970, or null. A time without a zone is in the browser's. */
function parseTime(text) {
  if (/^\d{10}$/.test(text)) return text * 1000;
  if (/^\d{11,15}$/.test(text)) return Number(text);
  const [found, year, month, day, hour = 0, minute = 0, second = 0, fraction = "", zone] =
    text.match(TIME) ?? [];
  const parts = [year, month - 1, day, hour, minute, second, fraction.padEnd(3, "0").slice(0, 3)];
  const utc = new Date(Date.UTC(...parts));
  const exists = utc.getUTCMonth() === month - 1 && hour < 24 && minute < 60 && second < 60;
  if (!found || !exists) return null;
  if (!zone) return new Date(...parts).getTime();
  const [, sign, hours = 0, minutes = 0] = zone.match(/([+-])(\d\d):?(\d\d)?/) ?? [];
  return utc - (sign === "-" ? -1 : 1) * (hours * 60 + Number(minutes)) * 60_000;
}

/** Where the search of an address starts: one of STARTS. */
export function startOf({ start, time: typed, offset }) {
  if (start === "live") return start;
  if (typed) return "time";
  return offset ? "offset" : start ? "oldest" : "";
}

/** The address's parameters as the broker takes them. */
export function toQuery(parameters) {
  const { topic, key, header, text, field: json, partition, offset } = parameters;
  const start = startOf(parameters);
  const asked = { topic, key, header, text, field: json, partition };
  if (start !== "time") return { ...asked, start, offset: start === "offset" ? offset : null };
  const from = parseTime(parameters.time.trim());
  if (from == null) throw Object.assign(new Error(HOW), { status: 400 });
  return { ...asked, from_ms: Math.max(from, 0) };
}

export function searchForm(parameters) {
  const input = (label, name, placeholder, more, hint) =>
    field(label, { name, value: parameters[name], placeholder, ...more }, hint);
  const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  const numeric = { inputmode: "numeric" };
  const optional = {
    time: input("Time", "time", time(Date.now()).replace(/:\d\d\.\d+/, ""), { required: true }),
    offset: input("Offset", "offset", "0", { ...numeric, required: true }),
  };
  optional.time.firstChild.append(el("span.zone", ` in ${zone}, unless you add a zone`));
  const offer = (start) => {
    for (const [name, place] of Object.entries(optional)) {
      place.hidden = place.querySelector("input").disabled = name !== start;
    }
  };
  offer(startOf(parameters));
  const onchange = ({ target }) => offer(target.value);
  // A link must mean the same moment to someone in another zone, so the zone is written into it.
  const onsubmit = () => {
    const typed = optional.time.querySelector("input");
    const moment = parseTime(typed.value.trim());
    if (moment != null && moment >= 0) typed.value = time(moment);
  };
  return el(
    "form.search.card",
    { onsubmit },
    el("input", { type: "hidden", name: "topic", value: parameters.topic }),
    row(
      input("Key", "key", "Text, or 0x00ff"),
      input("Text", "text", "In any part"),
      input("JSON field", "field", "customer.id=42"),
      input("Header", "header", "name=value"),
    ),
    row(
      input("Partition", "partition", "All", numeric),
      select("Show", { name: "start", value: startOf(parameters), onchange }, STARTS),
      optional.time,
      optional.offset,
      el("button.button.primary", "Search"),
    ),
  );
}
