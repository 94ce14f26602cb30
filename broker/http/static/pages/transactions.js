// The open transactions, and those that hang in a partition.

import { el } from "../dom.js";
import { UNKNOWN, count, duration, time } from "../format.js";
import { badge, empty, filters, heading, link, name, notice, pager, table } from "../widgets.js";

const STATES = {
  Ongoing: ["good", "Open"],
  PrepareCommit: ["idle", "Committing"],
  PrepareAbort: ["idle", "Aborting"],
  Hanging: ["bad", "Hanging"],
};

function partitions({ partitions: some, partition_count: all, first_offset: offset }) {
  return [
    some.map(([topic, partition], index) => [
      index > 0 && ", ",
      link("records", { topic, partition }, name(`${topic}-${partition}`)),
    ]),
    offset != null && ` from offset ${count(offset)}`,
    all > some.length && ` and ${count(all - some.length)} more`,
    !all && UNKNOWN,
  ];
}

const row = (each) => [
  each.id == null ? el("i.faint", `Unknown, of producer ${each.producer_id}`) : name(each.id),
  each.age_ms > each.timeout_ms ? badge("warn", "Overdue") : badge(...STATES[each.state]),
  el("span", { title: each.started_ms && `Since ${time(each.started_ms)}` }, duration(each.age_ms)),
  duration(each.timeout_ms),
  String(each.producer_id),
  partitions(each),
];

const hangingNotice = (amount) =>
  notice(
    "bad",
    amount === 1 ? "A transaction hangs" : `${count(amount)} transactions hang`,
    ": open in a partition, but not at any coordinator. No timeout ends that, and consumers with read_committed wait until kafka-transactions.sh aborts it. ",
    link("transactions", { search: "hanging" }, "Show only those"),
  );

export const transactions = {
  tab: 4,
  title: () => "Transactions",
  head: (parameters) =>
    heading([], "Open transactions", filters("Find an id or a topic", parameters)),
  load: (get, parameters) => get("transactions", parameters),
  body(data, parameters) {
    if (!data.total) {
      if (parameters.search) return [empty("No transaction matches", "Try another part of a name.")];
      if (data.broker.notes.length) return [empty("None found", "Not every broker has told.")];
      return [empty("No open transactions", "One appears here until it commits or aborts.")];
    }
    const columns = [
      "Transactional id.name:id",
      "State:state",
      "Age.number:age_ms",
      "Timeout.number:timeout_ms",
      "Producer id.number:producer_id",
      "Partitions.text:partition_count",
    ];
    return [
      data.hanging > 0 && hangingNotice(data.hanging),
      table(columns, data.rows.map(row), { ...data, stacked: true }),
      pager("transactions", parameters, data),
    ];
  },
};
