// The list of topics, and one topic's partitions.

import { chart, rates, remember } from "../chart.js";
import { el } from "../dom.js";
import { bytes, count, perSecond, short } from "../format.js";
import {
  address,
  badge,
  condition,
  empty,
  filters,
  heading,
  link,
  name,
  pager,
  section,
  stats,
  step,
  sum,
  table,
} from "../widgets.js";

function noTopics({ search, show }) {
  if (search) return empty("No topic matches", "Try another part of its name.");
  if (show) return empty("Nothing needs attention", "Every replica is in sync with its leader.");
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
    ),
  load: (get, parameters) => get("topics", parameters),
  body(data, parameters, memory) {
    if (!data.total) return [noTopics(parameters)];
    const rate = (topic) => {
      memory.set(topic.name, memory.get(topic.name)?.slice(-2) ?? []);
      const points = remember(memory.get(topic.name), data.broker.now_ms, topic.written);
      return topic.written == null ? null : rates(points).at(-1)?.[1];
    };
    const rows = data.topics.map((topic) => [
      [
        link("topic", { name: topic.name }, name(topic.name)),
        topic.internal && badge("tag", "Internal"),
      ],
      condition(topic.partitions),
      count(sum(topic.partitions)),
      count(topic.replicas),
      short(rate(topic)),
      count(topic.written),
      bytes(topic.size_bytes),
    ]);
    const columns = [
      "Topic.name",
      "State",
      "Partitions.number.wide",
      "Replicas.number.wide",
      "Records/s.number.wide",
      "Written.number.wide",
      "Size.number",
    ];
    return [table(columns, rows), pager("topics", parameters, data)];
  },
};

function replicas({ replicas: all, isr, leader }) {
  return all.map((id) => {
    const [kind, role] =
      id === leader
        ? ["leader", "leader"]
        : isr.includes(id)
          ? ["follower", "in sync"]
          : ["behind", "out of sync"];
    return el(`span.replica.${kind}`, { title: `Broker ${id}: ${role}` }, String(id));
  });
}

export const topic = {
  tab: 1,
  title: (parameters) => parameters.name,
  head: (parameters) =>
    heading(
      [link("topics", {}, "Topics")],
      name(parameters.name),
      step("Browse records", address("records", { topic: parameters.name })),
    ),
  load: (get, parameters) => get("topic", parameters),
  body(data, parameters, memory) {
    memory.set("written", remember(memory.get("written") ?? [], data.broker.now_ms, data.written));
    const rows = data.rows.map((row) => [
      link("records", { topic: parameters.name, partition: row.index }, `Partition ${row.index}`),
      row.leader == null ? badge("bad", "None") : `Broker ${row.leader}`,
      replicas(row),
      count(row.start),
      count(row.end),
      bytes(row.size_bytes),
    ]);
    const key = [
      ["leader", "Leader"],
      ["follower", "In sync"],
      ["behind", "Out of sync"],
    ];
    const columns = [
      "Partition.name",
      "Leader.wide",
      "Replicas",
      "First offset.number.wide",
      "End offset.number",
      "Size.number.wide",
    ];
    return [
      el(
        "div.split",
        stats(
          ["Partitions", count(data.total)],
          ["State", condition(data.partitions)],
          ["Records written", count(data.written)],
          ["Size of one copy", bytes(data.size_bytes)],
        ),
        chart("Records", perSecond(short), [
          { name: "Written", points: rates(memory.get("written")) },
        ]),
      ),
      section(
        "Partitions",
        key.map(([kind, text]) => el(`span.replica.${kind}`, text)),
        table(columns, rows),
      ),
      pager("topic", parameters, data),
    ];
  },
};
