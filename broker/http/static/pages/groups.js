// The list of groups, and one group's members and offsets.

import { chart, remember } from "../chart.js";
import { el, svg } from "../dom.js";
import { UNKNOWN, count } from "../format.js";
import {
  badge,
  empty,
  filters,
  heading,
  link,
  name,
  pager,
  section,
  stats,
  table,
} from "../widgets.js";

function state(text) {
  const tone = { Stable: "good", Empty: "idle", Dead: "idle" }[text] ?? "warn";
  return badge(tone, text.endsWith("Rebalance") ? "Rebalancing" : text);
}

const protocol = ({ type, protocol_type: kind }) =>
  name(kind && kind !== "consumer" && kind !== type ? `${type} (${kind})` : type);

/** Makes a lag's number and its bar, to the scale of the greatest among `rows`. */
function lagScale(rows) {
  const most = Math.max(1, ...rows.map((row) => row.lag ?? 0));
  return (lag) => {
    const width = lag ? Math.max((100 * lag) / most, 3) : 0;
    const bar = svg(
      "svg",
      { "aria-hidden": "true" },
      svg("rect", { width: `${width}%`, height: 6, rx: 3 }),
    );
    return el("span.lag", count(lag), bar);
  };
}

export function groupTable(groups) {
  const lag = lagScale(groups);
  const topics = ({ topics: some, topic_count: all }) =>
    (some.join(", ") || UNKNOWN) +
    (all > some.length ? ` and ${count(all - some.length)} more` : "");
  return table(
    ["Group.name", "State", "Protocol.wide.text", "Topics.wide.text", "Lag.number"],
    groups.map((group) => [
      link("group", { name: group.id }, name(group.id)),
      state(group.state),
      protocol(group),
      topics(group),
      lag(group.lag),
    ]),
  );
}

export const groups = {
  tab: 2,
  title: () => "Groups",
  head: (parameters) =>
    heading(
      [],
      "Groups",
      filters("Find a group", parameters, "order", { "": "By name", lag: "By lag" }),
    ),
  load: (get, parameters) => get("groups", parameters),
  body(data, parameters) {
    if (data.total) return [groupTable(data.groups), pager("groups", parameters, data)];
    if (parameters.search) return [empty("No group matches", "Try another part of its name.")];
    return [
      empty("No groups yet", "A group appears here when a consumer joins it or commits an offset."),
    ];
  },
};

function members({ members: some, member_count: all }) {
  if (!all) return section("Members", "", empty("No members", "No consumer is in this group now."));
  const rows = some.map((member) => [
    name(member.client_id),
    member.host.replace(/^\//, ""),
    el("span.mono", name(member.id)),
    count(member.partitions),
  ]);
  const aside = all > some.length ? `The first ${count(some.length)} of ${count(all)}` : "";
  const columns = ["Client.name", "Host", "Member id.wide.text", "Partitions.number"];
  return section("Members", aside, table(columns, rows));
}

function offsets(rows) {
  if (!rows.length) return empty("No offsets", "This group has committed nothing yet.");
  const lag = lagScale(rows);
  return table(
    [
      "Partition.name",
      "Client.wide.text",
      "Committed.number.wide",
      "End offset.number.wide",
      "Lag.number",
    ],
    rows.map(({ topic, partition, ...row }) => [
      link("records", { topic, partition, offset: row.committed }, `${topic}-${partition}`),
      row.owner == null ? UNKNOWN : name(row.owner),
      count(row.committed),
      count(row.end),
      lag(row.lag),
    ]),
  );
}

export const group = {
  tab: 2,
  title: (parameters) => parameters.name,
  head: (parameters) => heading([link("groups", {}, "Groups")], name(parameters.name)),
  load: (get, parameters) => get("group", parameters),
  body(data, parameters, memory) {
    memory.set("lag", remember(memory.get("lag") ?? [], data.broker.now_ms, data.lag));
    return [
      el(
        "div.split",
        stats(
          ["Members", count(data.member_count)],
          ["State", state(data.state)],
          ["Protocol", protocol(data)],
          ["Coordinator", `Broker ${data.coordinator}`],
        ),
        chart("Lag", count, [{ name: "Not yet committed", points: memory.get("lag") }]),
      ),
      section("Offsets", "A partition's link shows what the group reads next", offsets(data.rows)),
      pager("group", parameters, data),
      members(data),
    ];
  },
};
