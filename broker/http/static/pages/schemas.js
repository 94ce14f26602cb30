// The registry's subjects, a subject's versions and their differences, and the schema of an id.

import { el, stylesheet } from "../dom.js";
import { UNKNOWN, count } from "../format.js";
import {
  address,
  badge,
  empty,
  filters,
  heading,
  link,
  name,
  notice,
  ordered,
  pager,
  section,
  spelled,
  stats,
  table,
} from "../widgets.js";

stylesheet("styles/schemas.css");

const TYPES = { AVRO: "Avro", JSON: "JSON Schema", PROTOBUF: "Protobuf" };
const SIGNS = { added: "+", removed: "−" };

const level = (text) => (text ? text[0] + text.slice(1).toLowerCase().replace("_", ", ") : UNKNOWN);
const plural = (amount, noun) => `${count(amount)} ${noun}${amount === 1 ? "" : "s"}`;

export const schemas = {
  tab: 3,
  still: true,
  title: () => "Schemas",
  head: (parameters) => heading([], "Schemas", filters("Find a subject, or an id", parameters)),
  load: (get, parameters) => get("schemas", parameters),
  body(data, parameters) {
    if (!data.enabled) {
      const advice =
        "Set schema.registry.port to run one in this broker, or http.schema.registry.url to show one that runs elsewhere.";
      return [empty("No schema registry", advice)];
    }
    const id = parameters.search?.trim().match(/^\d{1,10}$/)?.[0];
    const byId = id && el("p", link("schema", { id }, `Show the schema with id ${id}`));
    if (!data.total) {
      return parameters.search
        ? [empty("No subject matches", "Try another part of its name.", byId)]
        : [empty("No subjects yet", "Producers register schemas, and so does klamm schemas.")];
    }
    const columns = [
      "Subject.name:subject",
      "Type:type",
      "Compatibility.wide:compatibility",
      "Version.number:version",
      "Id.number.wide:id",
    ];
    const rows = data.rows.map((row) => [
      link("subject", { name: row.subject }, name(row.subject)),
      TYPES[row.type] ?? UNKNOWN,
      level(row.compatibility),
      String(row.version ?? UNKNOWN),
      String(row.id ?? UNKNOWN),
    ]);
    return [byId, table(columns, rows, data), pager("schemas", parameters, data)];
  },
};

function line([kind, old, fresh, text], isDifference) {
  if (kind === "skipped") return el("div.skipped", plural(Number(text), "unchanged line"));
  const [, indent, rest] = text.match(/^([ \t]*)(.*)$/s);
  return el(
    `div.${kind}`,
    isDifference && el("span.at.wide", old),
    el("span.at", fresh),
    isDifference && el("span.sign", SIGNS[kind]),
    el("span.indent", indent),
    el({ added: "ins", removed: "del" }[kind] ?? "code", el("bdi", spelled(rest))),
  );
}

const listing = ({ lines, against }) =>
  el(
    "div.card.listing",
    lines.map((each) => line(each, Boolean(against))),
  );

function references({ references: all }, { reference_sort: sort }) {
  const rows = ordered(all, sort).map((each) => [
    [name(each.name), each.change && badge("tag", each.change === "added" ? "Added" : "Removed")],
    link("subject", { name: each.subject, version: each.version }, name(each.subject)),
    String(each.version),
  ]);
  const columns = ["Name.name:name", "Subject.name:subject", "Version.number:version"];
  const order = { sort, parameter: "reference_sort" };
  return rows.length > 0 && section("References", "", table(columns, rows, order));
}

/** A choice among versions that takes effect at once. */
function chooser(label, key, parameters, options, chosen) {
  const onchange = ({ target }) => {
    location.hash = address("subject", { ...parameters, page: null, [key]: target.value });
  };
  const option = ([value, text]) => el("option", { value, selected: value === chosen }, text);
  return el(
    "div.chooser",
    el("label", { for: key }, label),
    el("select", { id: key, name: key, onchange }, options.map(option)),
  );
}

function choosers(data, parameters) {
  const numbers = new Set([...data.versions, data.version, data.against?.version ?? data.version]);
  const options = [...numbers].sort((a, b) => b - a).map((number) => [number, `Version ${number}`]);
  const previous = data.versions.findLast((number) => number < data.version);
  const changes = { name: parameters.name, version: data.version, against: previous };
  const others = [["", "Nothing"], ...options];
  return el(
    "div.choosers",
    chooser("Show", "version", parameters, options, data.version),
    options.length > 1 &&
      chooser("Compare with", "against", parameters, others, data.against?.version ?? ""),
    previous && !data.against && link("subject", changes, `Changes since version ${previous}`),
  );
}

function content(data) {
  if (!data.against) return section("Schema", plural(data.total, "line"), listing(data));
  const title = `From version ${data.against.version} to ${data.version}`;
  if (!data.added && !data.removed) {
    return section(title, "", empty("No differences", "Both versions have the same text."));
  }
  return section(
    title,
    `${plural(data.added, "line")} added, ${count(data.removed)} removed`,
    !data.is_shortest && notice("warn", "So many lines have moved that both are shown whole."),
    listing(data),
  );
}

export const subject = {
  tab: 3,
  still: true,
  title: (parameters) => parameters.name,
  head: (parameters) => heading([link("schemas", {}, "Schemas")], name(parameters.name)),
  load: (get, parameters) => get("subject", parameters),
  tools: ({ topic }) => [
    topic && el("a.button", { href: address("topic", { name: topic }) }, "Go to its topic"),
  ],
  body: (data, parameters) => [
    data.deleted && notice("warn", `Version ${data.version} has been deleted.`),
    stats(
      ["Versions", count(data.versions.length)],
      ["Type", TYPES[data.type]],
      [`Id of version ${data.version}`, link("schema", { id: data.id }, String(data.id))],
      ["Compatibility", level(data.compatibility)],
    ),
    choosers(data, parameters),
    content(data),
    pager("subject", parameters, data),
    references(data, parameters),
  ],
};

export const schema = {
  tab: 3,
  still: true,
  title: ({ id = "" }) => `Schema ${id}`,
  head: ({ id = "" }) => heading([link("schemas", {}, "Schemas")], name(`Schema ${id}`)),
  load: (get, parameters) => get("schema", parameters),
  body(data, parameters) {
    const { places, place_count: all } = data;
    const order = { sort: parameters.subject_sort, parameter: "subject_sort" };
    const named = places.map(([owner, version]) => ({ owner, version }));
    const rows = ordered(named, order.sort).map(({ owner, version }) => [
      link("subject", { name: owner, version }, name(owner)),
      String(version),
    ]);
    return [
      section(TYPES[data.type], plural(data.total, "line"), listing(data)),
      pager("schema", parameters, data),
      references(data, parameters),
      section(
        "Subjects that have it",
        all > places.length && `The first ${count(places.length)} of ${count(all)}`,
        all
          ? table(["Subject.name:owner", "Version.number:version"], rows, order)
          : empty("No subjects", "Its versions have been deleted. Records can still name it."),
      ),
    ];
  },
};
