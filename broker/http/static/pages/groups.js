// The lists of groups: all of them, and those that read one topic.

import { topicActions } from "../actions/offers.js";
import { age, below, lagScale } from "../figures.js";
import { UNKNOWN, count } from "../format.js";
import {
  badge,
  empty,
  filters,
  heading,
  link,
  name,
  pager,
  table,
  topicHeading,
} from "../widgets.js";

export function state(text) {
  const tone = { Stable: "good", Empty: "idle", Dead: "idle" }[text] ?? "warn";
  return badge(tone, text.endsWith("Rebalance") ? "Rebalancing" : text);
}

export const protocol = ({ type, protocol_type: kind }) =>
  name(kind && kind !== "consumer" && kind !== type ? `${type} (${kind})` : type);

/** What there is to say of the lag of several partitions, below its number. */
export const marks = ({ never_committed: never, expired, held, past_end: past }) => [
  never > 0 && below("warn", `${count(never)} never committed`),
  held > 0 && below("warn", `${count(held)} held by a transaction`),
  expired > 0 && below("bad", `${count(expired)} expired unread`),
  past > 0 && below("bad", `committed ${count(past)} past the end`),
];

/** `order` is as for `table`. */
export function groupTable(groups, order) {
  const lag = lagScale(groups);
  const topics = ({ topics: some, topic_count: all }) => [
    some.length ? some.map((topic, index) => [index > 0 && ", ", name(topic)]) : UNKNOWN,
    all > some.length && ` and ${count(all - some.length)} more`,
  ];
  const columns = [
    "Group.name:id",
    "State:state",
    "Protocol.wide.state:type",
    "Members.number.wide:members",
    "Topics.wide.text:topics",
    "Lag in time.number.wide:lag_ms",
    "Lag.number:lag",
  ];
  const rows = groups.map((group) => [
    link("group", { name: group.id }, name(group.id)),
    state(group.state),
    protocol(group),
    count(group.members),
    topics(group),
    age(group),
    [lag(group.lag), marks(group)],
  ]);
  return table(columns, rows, order);
}

const moving = () =>
  empty("Groups are moving", "A coordinator is failing over. Its groups appear once it has loaded.");

export const groups = {
  tab: 2,
  title: () => "Groups",
  head: (parameters) =>
    heading(
      [],
      "Groups",
      filters("Find a group", parameters, "show", { "": "All", consumer: "Consumer", share: "Share" }),
    ),
  load: (get, parameters) => get("groups", parameters),
  body(data, parameters) {
    if (data.total) return [groupTable(data.groups, data), pager("groups", parameters, data)];
    if (!data.is_whole) return [moving()];
    if (parameters.search) return [empty("No group matches", "Try another part of its name.")];
    return [
      empty("No groups yet", "A group appears here when a consumer joins it or commits an offset."),
    ];
  },
};

export const topicGroups = {
  tab: 1,
  title: (parameters) => parameters.name,
  head: (parameters) => topicHeading(parameters.name, "Groups", topicActions(parameters.name)),
  load: (get, parameters) => get("topic-groups", parameters),
  body(data, parameters) {
    if (data.total) return [groupTable(data.groups, data), pager("topic-groups", parameters, data)];
    if (!data.is_whole) return [moving()];
    return [empty("No group reads this topic", "None subscribes to it or has an offset in it.")];
  },
};
