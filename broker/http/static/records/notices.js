// What a search or a tail must say beside its records: all that it has not been able to read.

import { count, duration } from "../format.js";
import { link, name, notice } from "../widgets.js";

const MOST_NOTES = 12;

export const counted = (amount, noun) => `${count(amount)} ${noun}${amount === 1 ? "" : "s"}`;

/** Notes last for the whole search, and each is said once. */
export const addNotes = (notes, more) => [...new Set([...notes, ...more])].slice(-MOST_NOTES);

function holder({ partition, first, last, transactional_id: id, producer_id: producer, age_ms }) {
  const who = id != null ? [" ", name(id)] : producer != null && ` of producer ${producer}`;
  const offsets =
    first === last ? `offset ${count(first)}` : `offsets ${count(first)} to ${count(last)}`;
  const listed = link("transactions", { search: id }, "open transaction");
  return notice(
    "warn",
    who ? ["The ", listed, who] : "An open transaction",
    age_ms != null && `, begun ${duration(age_ms)} ago,`,
    ` holds back ${offsets} of partition ${partition}.`,
  );
}

export function notices({ failure, unavailable, notes, held }) {
  const more = held ? held.count - held.first.length : 0;
  return [
    failure && notice("bad", failure),
    unavailable && notice("bad", unavailable),
    notes.map((text) => notice("warn", text)),
    held?.first.map(holder),
    more > 0 && notice("warn", `Open transactions hold ${counted(more, "more partition")}.`),
  ];
}
