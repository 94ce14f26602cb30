// What the pages on the cluster, topics and groups show alike.

import { el, stylesheet, svg } from "./dom.js";
import { UNKNOWN, count, duration } from "./format.js";
import { badge, link, name } from "./widgets.js";

stylesheet("styles/figures.css");

/** The troubles of a partition, the worst first, each with its tone and its name. */
export const TROUBLES = {
  offline: ["bad", "Offline"],
  under_min_isr: ["bad", "Under min ISR"],
  under_replicated: ["warn", "Under-replicated"],
};

export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

/** A second line in a table's cell. */
export const below = (tone, ...content) => el(tone ? `span.below.${tone}` : "span.below", content);

/** A count that leads to the list of those partitions, if there are any. */
export const partitionsLink = (number, parameters, text = count(number)) =>
  number ? link("partitions", parameters, text) : text;

export function topicState({ name: topic, conditions }) {
  if (!conditions) return UNKNOWN;
  const show = Object.keys(TROUBLES).find((trouble) => conditions[trouble]);
  if (!show) return badge("good", "In sync");
  const [tone, title] = TROUBLES[show];
  const text = `${count(conditions[show])} ${title[0].toLowerCase()}${title.slice(1)}`;
  return link("partitions", { topic, show }, badge(tone, text));
}

/** The words for an open transaction. The fields that the user may not know are null. */
export function transaction({ transactional_id: id, producer_id, first_offset, age_ms }) {
  return [
    "transaction",
    id != null && [" ", link("transactions", { search: id }, name(id))],
    producer_id != null && ` of producer ${producer_id}`,
    `, open${age_ms == null ? "" : ` for ${duration(age_ms)}`} from offset ${count(first_offset)}`,
  ];
}

export const age = ({ lag, lag_ms }) => (lag === 0 ? "0 s" : duration(lag_ms));

/** Makes a lag's number and its bar, to the scale of the greatest among `rows`. */
export function lagScale(rows) {
  const most = Math.max(1, ...rows.map((row) => row.lag ?? 0));
  return (lag) => {
    const width = lag ? Math.max((100 * lag) / most, 3) : 0;
    const filled = svg("rect", { width: `${width}%`, height: 6, rx: 3 });
    return el("span.lag", count(lag), svg("svg", { "aria-hidden": "true" }, filled));
  };
}
