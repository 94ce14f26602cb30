// The buttons of the actions, for a page's heading. The broker says which ones the user may use.
//
// They are asked for once, when the page is loaded. So an action is for the topic that had the name
// then, and the broker refuses it if that topic has been replaced by another.

import { get } from "../api.js";
import { el, stylesheet } from "../dom.js";
import { button } from "../widgets.js";
import { resetOffsets } from "./offsets.js";
import { writeRecord } from "./record.js";
import { createTopic, deleteTopic, growTopic } from "./topic.js";

stylesheet("actions/actions.css");

const RETRY_MS = 2000;

const BUTTONS = {
  create: ["Create topic", createTopic, "primary"],
  write: ["Write record", writeRecord],
  grow: ["Add partitions", growTopic],
  delete: ["Delete topic", deleteTopic, "danger"],
  reset: ["Reset offsets", resetOffsets],
};

function offered(name, offer) {
  if (!offer.enabled) {
    return [el("p", "Read-only. To allow actions, set ", el("code", "http.write.enable=true"), ".")];
  }
  if (offer.guarded) return [el("p", offer.guarded)];
  return offer.allowed
    .filter((verb) => verb in BUTTONS)
    .map((verb) => {
      const [label, open, tone] = BUTTONS[verb];
      return button(label, () => open(name, offer), tone);
    });
}

function offers(kind, name) {
  const place = el("div.offers");
  const ask = () =>
    get(`offers/${kind}`, { name }).then(
      (offer) => place.append(...offered(name, offer)),
      () => setTimeout(() => place.isConnected && ask(), RETRY_MS), // the page shows the cause
    );
  ask();
  return place;
}

export const topicsActions = () => offers("topics");
export const topicActions = (topic) => offers("topic", topic);
export const groupActions = (group) => offers("group", group);
