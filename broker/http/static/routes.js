// The page behind each address: #/topics is `topics`.

import { settings } from "./actions/settings.js";
import { cluster } from "./pages/cluster.js";
import { group } from "./pages/group.js";
import { groups, topicGroups } from "./pages/groups.js";
import { records } from "./pages/records.js";
import { schema, schemas, subject } from "./pages/schemas.js";
import { acls, quotas } from "./pages/tenants.js";
import { partitions, topic, topics } from "./pages/topics.js";
import { transactions } from "./pages/transactions.js";

export const PAGES = new Map([
  ["", cluster],
  ["topics", topics],
  ["topic", topic],
  ["topic-groups", topicGroups],
  ["partitions", partitions],
  ["settings", settings],
  ["records", records],
  ["groups", groups],
  ["group", group],
  ["schemas", schemas],
  ["subject", subject],
  ["schema", schema],
  ["transactions", transactions],
  ["acls", acls],
  ["quotas", quotas],
]);
