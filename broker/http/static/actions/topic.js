// The forms that create, grow and delete a topic.

import { get, post } from "../api.js";
import { el } from "../dom.js";
import { count } from "../format.js";
import { dialog, field, row, textArea } from "../forms.js";
import { address, name, notice } from "../widgets.js";

const OPTIONAL_NUMBER = { inputmode: "numeric", placeholder: "Default" };

export const createTopic = () =>
  dialog({
    title: "Create a topic",
    submit: "Create",
    content: [
      field("Name", { name: "topic" }, "Letters, digits, '.', '_' and '-'."),
      row(
        field("Partitions", { name: "partitions", ...OPTIONAL_NUMBER }),
        field("Replicas", { name: "replicas", ...OPTIONAL_NUMBER }),
      ),
      textArea(
        "Settings",
        { name: "settings", rows: 3 },
        "One on each line, like cleanup.policy=compact or retention.ms=30 days.",
      ),
    ],
    async action(values) {
      const { topic } = await post("topic/create", values);
      location.hash = address("topic", { name: topic });
    },
  });

export function growTopic(topic, { topic_id }) {
  const present = el("p.faint", "…");
  get("offers/topic", { name: topic }).then(
    ({ partitions }) => present.replaceChildren(`The topic has ${count(partitions)} at present.`),
    (error) => present.replaceChildren(error.message),
  );
  dialog({
    title: ["Add partitions to ", name(topic)],
    submit: "Add partitions",
    content: [
      present,
      field("Partitions in all", { name: "partitions", inputmode: "numeric" }),
      notice(
        "warn",
        "Keys will move: a key's new records may go to another partition than its old ones, so " +
          "consumers may get them out of order, and compaction keeps both. This cannot be undone.",
      ),
    ],
    action: (values) => post("topic/grow", { ...values, topic, topic_id }),
  });
}

export const deleteTopic = (topic, { topic_id }) =>
  dialog({
    title: ["Delete ", name(topic)],
    submit: "Delete",
    danger: true,
    confirm: topic,
    content: notice(
      "bad",
      "This deletes the topic with all of its records, its settings and the groups' offsets in " +
        "it. It cannot be undone.",
    ),
    async action({ confirm }) {
      await post("topic/delete", { topic, topic_id, confirm });
      location.replace(address("topics"));
    },
  });
