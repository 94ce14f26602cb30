// Who may do what, and how fast: the ACLs and the quotas.

import { el } from "../dom.js";
import { UNKNOWN, bytes, count, perSecond } from "../format.js";
import {
  badge,
  empty,
  filters,
  heading,
  name,
  pager,
  searchBox,
  table,
  tabs,
} from "../widgets.js";

const RESOURCES = {
  Topic: "Topic",
  Group: "Group",
  TransactionalId: "Transactional id",
  Cluster: "Cluster",
  User: "User",
  DelegationToken: "Delegation token",
};

const head = (current, form) => [
  heading([], "ACLs and quotas", form),
  tabs(current, [
    ["ACLs", "acls", {}],
    ["Quotas", "quotas", {}],
  ]),
];

function aclFilters(parameters) {
  const option = ([value, text]) =>
    el("option", { value, selected: value === parameters.resource }, text);
  const options = Object.entries({ "": "Any type", ...RESOURCES }).map(option);
  return el(
    "form.filters",
    searchBox("Find a principal", "principal", parameters),
    searchBox("Find a resource", "search", parameters),
    el("select", { name: "resource", "aria-label": "Type of resource" }, options),
  );
}

const aclRow = (acl) => [
  name(acl.principal),
  badge(acl.permission === "Allow" ? "good" : "bad", acl.permission),
  acl.operation,
  RESOURCES[acl.resource],
  [name(acl.name), acl.prefixed ? badge("tag", "Prefix") : acl.name === "*" && badge("tag", "All")],
  acl.host === "*" ? el("span.faint", "Any") : name(acl.host),
];

export const acls = {
  tab: 5,
  title: () => "ACLs",
  head: (parameters) => head("ACLs", aclFilters(parameters)),
  load: (get, parameters) => get("acls", parameters),
  body(data, parameters) {
    if (!data.enabled) {
      const advice = "Every client may do everything. Set authorizer.class.name to turn them on.";
      return [empty("ACLs are off", advice)];
    }
    const rule = data.open_by_default
      ? "A resource without any ACL is open to everyone."
      : "A resource without any ACL is open only to super users.";
    if (!data.total) {
      const isFiltered = parameters.principal || parameters.search || parameters.resource;
      return [empty(isFiltered ? "No ACL matches" : "No ACLs yet", rule)];
    }
    const columns = [
      "Principal.name:principal",
      "Permission:permission",
      "Operation:operation",
      "Type:resource",
      "Resource.name:name",
      "Host:host",
    ];
    return [
      table(columns, data.rows.map(aclRow), { ...data, stacked: true }),
      pager("acls", parameters, data),
      el("p.footnote", `A denial wins, and super users may do everything. ${rule}`),
    ];
  },
};

const tenant = (text) =>
  text ? name(text) : el("i.faint", text == null ? "any" : "each, by default");

export const quotas = {
  tab: 5,
  title: () => "Quotas",
  head: (parameters) => head("Quotas", filters("Find a user or a client id", parameters)),
  load: (get, parameters) => get("quotas", parameters),
  body(data, parameters) {
    if (!data.total) {
      return parameters.search
        ? [empty("No quota matches", "A default quota may still apply.")]
        : [empty("No quotas", "Clients may go as fast as they can. klamm quotas sets limits.")];
    }
    const columns = [
      "User.name:user",
      "Client id.name:client",
      "Produce.number:producer_byte_rate",
      "Fetch.number:consumer_byte_rate",
      "Request time.number:request_percentage",
    ];
    const rate = (value) =>
      el("span", { title: value && `${count(value)} bytes a second` }, perSecond(bytes)(value));
    const rows = data.rows.map((row) => [
      tenant(row.user),
      tenant(row.client),
      rate(row.producer_byte_rate),
      rate(row.consumer_byte_rate),
      row.request_percentage == null ? UNKNOWN : `${count(row.request_percentage)}%`,
    ]);
    return [
      table(columns, rows, { ...data, stacked: true }),
      pager("quotas", parameters, data),
      el("p.footnote", "Each limit holds on each broker. The most specific one applies."),
    ];
  },
};
