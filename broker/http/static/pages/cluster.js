// The first page: the cluster's brokers, this broker's traffic, and the groups furthest behind.

import { chart, rates } from "../chart.js";
import { el } from "../dom.js";
import { below, partitionsLink } from "../figures.js";
import { UNKNOWN, bytes, count, milliseconds, perSecond, short } from "../format.js";
import { groupTable } from "./groups.js";
import { badge, heading, link, name, ordered, section, stats, table } from "../widgets.js";

function charts(history) {
  const points = (field) => history.map((sample) => [sample.at_ms, sample[field]]);
  const rate = (label, field) => ({ name: label, points: rates(points(field)) });
  const produces = rates(points("produces"));
  const means = rates(points("produce_ms")).map(([at, spent], index) => [
    at,
    spent / (produces[index][1] || 1),
  ]);
  return el(
    "div.charts",
    chart("Throughput", perSecond(bytes), [rate("In", "bytes_in"), rate("Out", "bytes_out")]),
    chart("Requests", perSecond(short), [rate("All kinds", "requests")]),
    chart("Latency", milliseconds, [
      { name: "Mean produce", points: means },
      { name: "Worst loop delay", points: points("delay_ms").slice(1) },
    ]),
  );
}

function brokerRow({ id, live, behind, ...broker }, controller) {
  const trouble = broker.failed_directories ? "Disk failed" : !live && "Down";
  const lagging = `${count(behind)} out of sync`;
  return [
    [el("b", `Broker ${id}`), id === controller && badge("tag", "Controller")],
    [
      live == null ? UNKNOWN : trouble ? badge("bad", trouble) : badge("good", "Live"),
      behind > 0 && below("warn", partitionsLink(behind, { broker: id, role: "behind" }, lagging)),
    ],
    el("span.mono", name(broker.address ?? UNKNOWN)),
    name(broker.rack ?? UNKNOWN),
    partitionsLink(broker.leaders, { broker: id, role: "leader" }),
    partitionsLink(broker.replicas, { broker: id }),
    bytes(broker.free_bytes),
  ];
}

function headline({ brokers, conditions, lagging, ...data }) {
  const live = brokers.filter((each) => each.live).length;
  const down = conditions ? brokers.length - live : 0;
  const internal = (number) => number > 0 && `${count(number)} internal`;
  const trouble = (show) => partitionsLink(conditions?.[show], { show });
  const base = `of ${count(data.partitions)}`;
  const { under_replicated: behind, under_min_isr: belowMinimum, offline } = conditions ?? {};
  return stats(
    down
      ? ["Brokers", `${live} of ${brokers.length}`, "bad", `${count(down)} down`]
      : ["Brokers", count(conditions && live)],
    ["Topics", count(data.topics), null, internal(data.internal_topics)],
    ["Partitions", partitionsLink(data.partitions, {}), null, internal(data.internal_partitions)],
    ["Groups", count(lagging.is_whole ? lagging.total : null)],
    [
      "Under-replicated",
      trouble("under_replicated"),
      behind > 0 && "warn",
      behind > 0 && [base, belowMinimum > 0 && [el("br"), trouble("under_min_isr"), " under min ISR"]],
    ],
    ["Offline", trouble("offline"), offline > 0 && "bad", offline > 0 && base],
  );
}

export const cluster = {
  tab: 0,
  title: () => "Cluster",
  head: () => heading([], "Cluster"),
  async load(get, parameters) {
    const asked = [get("cluster", parameters), get("groups", { sort: "-lag" })];
    const [own, lagging] = await Promise.all(asked);
    const notes = [...new Set([...own.broker.notes, ...lagging.broker.notes])];
    return { ...own, broker: { ...own.broker, notes }, lagging };
  },
  body(data, { group_sort: sort = "-lag" }) {
    const { brokers, controller, history, broker, lagging } = data;
    const columns = [
      "Broker.name:id",
      "State.state:live",
      "Address.wide:address",
      "Rack.wide:rack",
      "Leaders.number:leaders",
      "Replicas.number.wide:replicas",
      "Disk free.number.wide:free_bytes",
    ];
    return [
      headline(data),
      history.length > 0 &&
        section(`Clients of broker ${broker.id}`, "Replication is not counted", charts(history)),
      section(
        "Brokers",
        ["Cluster ", el("span.mono", broker.cluster_id)],
        table(columns, brokers.map((each) => brokerRow(each, controller)), data),
      ),
      lagging.total > 0 &&
        section(
          "Groups with the most lag",
          link("groups", { sort: "-lag" }, "All groups"),
          groupTable(ordered(lagging.groups.slice(0, 5), sort), { sort, parameter: "group_sort" }),
        ),
    ];
  },
};
