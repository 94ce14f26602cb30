// A topic's records: the search form, and below it a search or the live tail.

import { topicActions } from "../actions/offers.js";
import { stylesheet } from "../dom.js";
import { searchForm, startOf } from "../records/form.js";
import { search } from "../records/search.js";
import { tail } from "../records/tail.js";
import { topicHeading } from "../widgets.js";

stylesheet("styles/records.css");

export const records = {
  tab: 1,
  title: (parameters) => parameters.topic,
  head: (parameters) => [
    topicHeading(parameters.topic, "Records", topicActions(parameters.topic)),
    searchForm(parameters),
  ],
  run: (context) => (startOf(context.parameters) === "live" ? tail : search)(context),
};
