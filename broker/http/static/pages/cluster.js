// The first page: the cluster's brokers, this broker's traffic, and the groups furthest behind.

import { chart, rates } from "../chart.js";
import { el } from "../dom.js";
import { UNKNOWN, bytes, count, milliseconds, perSecond, short } from "../format.js";
import { groupTable } from "./groups.js";
import { badge, heading, link, name, section, stats, table } from "../widgets.js";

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

function brokerRow(broker, controller) {
  const trouble = broker.failed_directories ? "Disk failed" : !broker.live && "Down";
  return [
    [el("b", `Broker ${broker.id}`), broker.id === controller && badge("tag", "Controller")],
    trouble ? badge("bad", trouble) : badge("good", "Live"),
    el("span.mono", name(broker.addresses.join(", ") || UNKNOWN)),
    name(broker.rack ?? UNKNOWN),
    count(broker.leaders),
    count(broker.replicas),
    bytes(broker.free_bytes),
  ];
}

export const cluster = {
  tab: 0,
  title: () => "Cluster",
  head: () => heading([], "Cluster"),
  async load(get) {
    const [own, lagging] = await Promise.all([get("cluster"), get("groups", { order: "lag" })]);
    return { ...own, lagging };
  },
  body({ brokers, controller, topics, partitions, conditions, history, broker, lagging }) {
    const live = brokers.filter((each) => each.live).length;
    const { under_replicated: behind = 0, offline = 0 } = conditions;
    return [
      stats(
        live < brokers.length
          ? ["Brokers", `${live} of ${brokers.length}`, "bad"]
          : ["Brokers", count(live)],
        ["Topics", count(topics)],
        ["Partitions", count(partitions)],
        ["Groups", count(lagging.total)],
        ["Under-replicated", count(behind), behind > 0 && "warn"],
        ["Offline", count(offline), offline > 0 && "bad"],
      ),
      section(`Clients of broker ${broker.id}`, "Replication is not counted", charts(history)),
      section(
        "Brokers",
        ["Cluster ", el("span.mono", broker.cluster_id)],
        table(
          [
            "Broker.name",
            "State",
            "Address.wide",
            "Rack.wide",
            "Leaders.number",
            "Replicas.number.wide",
            "Disk free.number.wide",
          ],
          brokers.map((each) => brokerRow(each, controller)),
        ),
      ),
      lagging.total > 0 &&
        section(
          "Groups with the most lag",
          link("groups", { order: "lag" }, "All groups"),
          groupTable(lagging.groups.slice(0, 5)),
        ),
    ];
  },
};
