// The form that writes a record.

import { get, post, refresh } from "../api.js";
import { count } from "../format.js";
import { checkbox, dialog, field, row, select, textArea } from "../forms.js";
import { link, name, notice } from "../widgets.js";
import { confirmed } from "./confirmation.js";

const TYPES = { AVRO: "Avro", JSON: "Its schema", PROTOBUF: "Protobuf" };

function format(label, side, schema) {
  const options = [
    schema && ["schema", `${TYPES[schema.type]}, from JSON`],
    ["text", "Text"],
    ["hex", "Hex"],
  ];
  const { subject, version } = schema ?? {};
  const hint =
    schema && link("subject", { name: subject, version }, `Version ${version} of `, name(subject));
  if (hint) hint.target = "_blank"; // so that what was typed is kept
  return select(label, { name: `${side}_format` }, options.filter(Boolean), hint);
}

const fields = ({ subjects, partitions }) => [
  row(
    field("Key", { name: "key", placeholder: "None" }),
    format("Key's format", "key", subjects.key),
  ),
  textArea("Value", { name: "value", rows: 6 }),
  row(
    format("Value's format", "value", subjects.value),
    subjects.value?.type === "PROTOBUF" &&
      field("Message", { name: "message", placeholder: "The schema's first" }),
    field(
      "Partition",
      { name: "partition", inputmode: "numeric", placeholder: "By the key" },
      partitions > 1 && `0 to ${count(partitions - 1)}, or blank for the choice of Java's producer.`,
    ),
  ),
  textArea("Headers", { name: "headers", rows: 2 }, "One on each line, as name=value."),
  checkbox("A tombstone, which has a key and no value", { name: "tombstone" }),
];

const receipt = (topic, { partition, offset }, isRepeated) =>
  notice(
    "good",
    isRepeated ? "This record has been written already, to " : "Written to ",
    link("records", { topic, partition, offset }, `partition ${partition} at offset ${count(offset)}`),
    ".",
  );

let isOpening = false;

export async function writeRecord(topic, { topic_id }) {
  if (isOpening) return;
  isOpening = true;
  const known = await get("record/subjects", { name: topic }).catch((error) => error);
  isOpening = false;
  const title = ["Write a record to ", name(topic)];
  if (known instanceof Error) return dialog({ title, content: notice("bad", known.message) });
  // The same record is always sent as the same producer's, so the log takes it only once.
  let last = {};
  dialog({
    title,
    submit: "Write",
    large: true,
    content: fields(known),
    changed({ tombstone }, { form, show }) {
      form.elements.value.disabled = Boolean(tombstone);
      show();
    },
    async action({ confirm, tombstone, ...values }, controls) {
      const record = { ...values, topic, topic_id, tombstone: Boolean(tombstone) };
      const content = JSON.stringify(record);
      if (content !== last.content) {
        const { producer_id, partitions } = await post("record/begin", { topic, topic_id });
        last = { content, producer: { producer_id, partitions } };
      }
      const send = () => post("record/write", { ...record, ...last.producer, confirm });
      const written = last.written ?? (await confirmed(topic, controls, send()));
      if (!written) return false;
      controls.show(receipt(topic, written, Boolean(last.written)));
      last.written = written;
      controls.form.querySelector("footer button").textContent = "Close";
      refresh();
      return false;
    },
  });
}
