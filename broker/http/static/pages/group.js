// One group: why it lags, and its lag by member and by partition.

import { groupActions } from "../actions/offers.js";
import { chart, remember } from "../chart.js";
import { el } from "../dom.js";
import { age, below, counted, lagScale, transaction } from "../figures.js";
import { UNKNOWN, count } from "../format.js";
import { badge, empty, heading, link, name, pager, section, stats, table } from "../widgets.js";
import { marks, protocol, state } from "./groups.js";

const partitionName = ([topic, partition]) => name(`${topic}-${partition}`);

const whereabouts = (member) => [name(member.client_id), ` on ${member.host}`];

/** Each cause is a tone, a title and a sentence. */
function causes(data) {
  const { lag, members, never_committed: never, held, expired, past_end: past, unassigned } = data;
  const isShared = data.type === "share";
  const holders = data.transactions.map((one) => [
    " ",
    partitionName(one.name),
    " is held by ",
    transaction(one),
    ".",
  ]);
  const others = data.held_partitions - holders.length;
  const found = [
    lag > 0 && !members && ["idle", "No members", "No consumer is in this group to read on."],
    members > 0 &&
      unassigned > 0 &&
      !data.members_hidden && [
        "warn",
        "Not assigned",
        `No member reads ${count(unassigned)} of its ${counted(data.partitions, "partition")}.`,
      ],
    never > 0 && [
      "warn",
      "Never committed",
      `${count(never)} of the lag is in partitions where the group has no offset, so all that they ` +
        "hold is counted. " +
        (isShared
          ? "Its first fetch there goes by share.auto.offset.reset."
          : "A consumer that is stuck has all of that to read. One that began at the end, with " +
            "auto.offset.reset=latest, or that never commits, may have caught up: no broker can tell."),
    ],
    held > 0 && [
      "warn",
      "Open transaction",
      [
        `${count(held)} of the lag cannot be read with read_committed yet.`,
        holders,
        others > 0 && ` The same goes for ${counted(others, "more partition")}.`,
      ],
    ],
    expired > 0 && [
      "bad",
      "Expired unread",
      `${counted(expired, "offset")} had been deleted before the group got there. ` +
        "The lag does not count those.",
    ],
    past > 0 && [
      "bad",
      "Past the end",
      `The group has committed ${counted(past, "offset")} more than the logs hold. ` +
        "Its consumers will go by auto.offset.reset, or skip records.",
    ],
  ].filter(Boolean);
  const item = ([tone, title, text]) => el("li", badge(tone, title), el("span", text));
  const title = lag > 0 ? "Why it lags" : "Worth knowing";
  return found.length > 0 && section(title, "", el("ul.card.causes", found.map(item)));
}

function neverCommitted({ lag, never_committed: never }) {
  if (!never) return null;
  return never === lag ? "Never committed, so perhaps less" : `${count(never)} never committed`;
}

function members(data, parameters) {
  const { member_rows: some, members: all } = data;
  if (!all) return null;
  if (data.members_hidden) {
    return section("Members", "", empty("Not allowed", "Listing them takes Describe on their topics."));
  }
  const lag = lagScale(some);
  // The members of a share group read the same partitions, so none has a lag of its own.
  const width = data.type === "share" ? 4 : 6;
  const rows = some.map((member) => [
    [
      link("group", { ...parameters, member: member.name, page: null }, name(member.name)),
      member.is_static && badge("tag", "Static"),
    ],
    name(member.client_id),
    member.host,
    count(member.partitions),
    age(member),
    [lag(member.lag), marks(member)],
  ]);
  const columns = [
    "Member.name:name",
    "Client.wide.text:client_id",
    "Host:host",
    "Partitions.number.wide:partitions",
    "Lag in time.number.wide:lag_ms",
    "Lag.number:lag",
  ];
  const aside = all > some.length ? `The first ${count(some.length)} of ${count(all)}` : "";
  const order = { sort: data.member_sort, parameter: "member_sort" };
  const cut = (row) => row.slice(0, width);
  return section("Members", aside, table(cut(columns), rows.map(cut), order));
}

function readers({ readers: [first], reader_count: all }, data) {
  if (!all) return data.members && !data.members_hidden ? badge("warn", "Not assigned") : UNKNOWN;
  if (all > 1) return counted(all, "member");
  return [name(first.name), below(null, whereabouts(first))];
}

function offsets(data, parameters) {
  const isShared = data.type === "share";
  const title = parameters.member ? ["Partitions of ", name(parameters.member)] : "Partitions";
  const aside = parameters.member
    ? link("group", { ...parameters, member: null, page: null }, "Show all partitions")
    : "A partition's link shows what the group reads next";
  if (!data.total) {
    return section(title, aside, empty("No partitions", "None is assigned or has an offset."));
  }
  const lag = lagScale(data.rows);
  const rows = data.rows.map(({ name: [topic, partition], ...row }) => [
    [
      link(
        "records",
        { topic, partition, offset: (row.committed ?? 0) + (row.expired ?? 0) },
        partitionName([topic, partition]),
      ),
      row.transaction && below("warn", "Held by ", transaction(row.transaction)),
    ],
    readers(row, data),
    count(row.committed),
    count(row.end),
    age(row),
    [
      lag(row.lag),
      row.committed == null && below(row.lag ? "warn" : null, "never committed"),
      marks({ expired: row.expired, past_end: row.past_end }),
    ],
  ]);
  const columns = [
    "Partition.name:name",
    "Member.wide.member:reader",
    `${isShared ? "Start offset" : "Committed"}.number.wide:committed`,
    "End offset.number.wide:end",
    "Lag in time.number.wide:lag_ms",
    "Lag.number:lag",
  ];
  return section(title, aside, table(columns, rows, data));
}

function settings(rows, parameters) {
  const cells = rows.map((row) => [
    [el("span.mono", name(row.name)), row.changed && badge("tag", "Changed")],
    el("span.mono", row.value ? name(row.value) : UNKNOWN),
    el("span.faint", row.doc),
  ]);
  const columns = ["Setting.name:name", "Value.text:value", "Meaning.wide.state"];
  const order = { sort: parameters.setting_sort ?? "name", parameter: "setting_sort" };
  return section("Settings", "", table(columns, cells, order));
}

export const group = {
  tab: 2,
  title: (parameters) => parameters.name,
  head: (parameters) =>
    heading([link("groups", {}, "Groups")], name(parameters.name), groupActions(parameters.name)),
  load: (get, parameters) => get("group", parameters),
  body(data, parameters, memory) {
    memory.set("lag", remember(memory.get("lag") ?? [], data.broker.now_ms, data.lag));
    if (!data.rows) {
      const text = "Its coordinator is failing over or loading. This page goes on by itself.";
      return [empty("This group is moving", text)];
    }
    const isShared = data.type === "share";
    const legend = isShared ? "Not yet acknowledged" : "Not yet committed";
    return [
      el(
        "div.split",
        stats(
          ["Lag", count(data.lag), null, neverCommitted(data)],
          ["Lag in time", age(data)],
          ["Members", count(data.members)],
          ["State", state(data.state)],
          ["Protocol", protocol(data)],
          ["Coordinator", `Broker ${data.coordinator}`],
        ),
        chart("Lag", count, [{ name: legend, points: memory.get("lag") }]),
      ),
      causes(data),
      members(data, parameters),
      offsets(data, parameters),
      pager("group", parameters, data),
      data.settings && settings(data.settings, parameters),
    ];
  },
};
