// The list of topics, one topic's partitions, and the partitions behind a figure.

import { topicActions, topicsActions } from "../actions/offers.js";
import { chart, rates, remember } from "../chart.js";
import { el } from "../dom.js";
import { TROUBLES, below, topicState, transaction } from "../figures.js";
import { UNKNOWN, bytes, count, perSecond, short } from "../format.js";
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
  topicHeading,
} from "../widgets.js";

const ALL_IN_SYNC = "Every replica is in sync with its leader.";

function noTopics({ search, show }) {
  if (search) return empty("No topic matches", "Try another part of its name.");
  if (show) return empty("Nothing needs attention", ALL_IN_SYNC);
  return empty("No topics yet", "A topic appears here as soon as a client creates it.");
}

export const topics = {
  tab: 1,
  title: () => "Topics",
  head: (parameters) =>
    heading(
      [],
      "Topics",
      filters("Find a topic", parameters, "show", { "": "All", troubled: "Out of sync" }),
      topicsActions(),
    ),
  load: (get, parameters) => get("topics", parameters),
  body(data, parameters, memory) {
    if (!data.total) return [noTopics(parameters)];
    const rate = (topic) => {
      if ("rate" in topic) return topic.rate; // the broker measures it when it sorts by it
      memory.set(topic.name, memory.get(topic.name)?.slice(-2) ?? []);
      return rates(remember(memory.get(topic.name), data.broker.now_ms, topic.end)).at(-1)?.[1];
    };
    const rows = data.topics.map((topic) => [
      [
        link("topic", { name: topic.name }, name(topic.name)),
        topic.internal && badge("tag", "Internal"),
      ],
      topicState(topic),
      count(topic.partitions),
      count(topic.replicas),
      short(rate(topic)),
      count(topic.end),
      count(topic.kept),
      bytes(topic.size_bytes),
    ]);
    const columns = [
      "Topic.name:name",
      "State.state:trouble",
      "Partitions.number.wide:partitions",
      "Replicas.number.wide:replicas",
      "Offsets/s.number.wide:rate",
      "Offsets written.number.wide:end",
      "Offsets kept.number.wide:kept",
      "Size.number:size_bytes",
    ];
    return [table(columns, rows, data), pager("topics", parameters, data)];
  },
};

const ROLES = { leader: "Leader", follower: "In sync", behind: "Out of sync" };

const key = () => Object.entries(ROLES).map(([kind, text]) => el(`span.replica.${kind}`, text));

function replicas({ replicas: all, isr, leader }) {
  if (!isr) return all.join(", ");
  return all.map((id) => {
    const kind = id === leader ? "leader" : isr.includes(id) ? "follower" : "behind";
    const title = `Broker ${id}: ${ROLES[kind].toLowerCase()}`;
    return el(`span.replica.${kind}`, { title }, String(id));
  });
}

const PLACEMENT = ["State.state:trouble", "Leader.wide:leader"];

const placement = (row) => [
  row.condition ? badge(...(TROUBLES[row.condition] ?? ["good", "In sync"])) : UNKNOWN,
  row.leader == null ? UNKNOWN : `Broker ${row.leader}`,
  replicas(row),
];

export const topic = {
  tab: 1,
  title: (parameters) => parameters.name,
  head: (parameters) => topicHeading(parameters.name, "Partitions", topicActions(parameters.name)),
  load: (get, parameters) => get("topic", parameters),
  body(data, parameters, memory) {
    memory.set("end", remember(memory.get("end") ?? [], data.broker.now_ms, data.end));
    const rows = data.rows.map(({ name: [topic, partition], ...row }) => [
      [
        link("records", { topic, partition }, `Partition ${partition}`),
        row.transaction && below("warn", "Held by ", transaction(row.transaction)),
      ],
      ...placement(row),
      count(row.start),
      count(row.end),
      bytes(row.size_bytes),
    ]);
    const columns = [
      "Partition.name:name",
      ...PLACEMENT,
      "Replicas.wide:in_sync",
      "Start offset.number.wide:start",
      "End offset.number:end",
      "Size.number.wide:size_bytes",
    ];
    return [
      el(
        "div.split",
        stats(
          ["Partitions", count(data.total)],
          ["State", topicState(data)],
          ["Offsets written", count(data.end), null, "Records and transaction markers"],
          ["Offsets kept", count(data.kept), null, "From the start offsets on"],
          ["Replicas", count(data.replicas)],
          ["Size of one copy", bytes(data.size_bytes)],
        ),
        chart("Offsets", perSecond(short), [{ name: "Written", points: rates(memory.get("end")) }]),
      ),
      section("Partitions", key(), table(columns, rows, data)),
      pager("topic", parameters, data),
    ];
  },
};

function scope({ topic, broker, role }) {
  const relation = { leader: "led by", behind: "out of sync on" }[role] ?? "on";
  return [topic && [" of ", name(topic)], broker && ` ${relation} broker ${broker}`];
}

export const partitions = {
  tab: 0,
  title: () => "Partitions",
  head: (parameters) =>
    heading(
      [link("", {}, "Cluster")],
      ["Partitions", scope(parameters)],
      filters("Find a topic", parameters, "show", {
        "": "All",
        under_replicated: "Under-replicated",
        under_min_isr: "Under min ISR",
        offline: "Offline",
      }),
    ),
  load: (get, parameters) => get("partitions", parameters),
  body(data, parameters) {
    if (!data.total) return [empty("No such partitions", "None fits this choice at present.")];
    const rows = data.rows.map(({ name: [topic, partition], ...row }) => [
      link("topic", { name: topic }, name(`${topic}-${partition}`)),
      ...placement(row),
    ]);
    const columns = ["Partition.name:name", ...PLACEMENT, "Replicas:in_sync"];
    return [
      section(`${count(data.total)} found`, key(), table(columns, rows, data)),
      pager("partitions", parameters, data),
    ];
  },
};
