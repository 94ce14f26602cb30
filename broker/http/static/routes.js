// The page behind each address: #/topics is `topics`.

import { cluster } from "./pages/cluster.js";
import { group, groups } from "./pages/groups.js";
import { records } from "./pages/records.js";
import { topic, topics } from "./pages/topics.js";

export const PAGES = new Map([
  ["", cluster],
  ["topics", topics],
  ["topic", topic],
  ["records", records],
  ["groups", groups],
  ["group", group],
]);
