// The form that resets a group's offsets. It can apply only the preview that it shows.

import { post } from "../api.js";
import { el } from "../dom.js";
import { count } from "../format.js";
import { dialog, field, row, select, values } from "../forms.js";
import { badge, button, dialogTable, name, notice } from "../widgets.js";
import { confirmed, nameRequest } from "./confirmation.js";

const TARGETS = [
  ["earliest", "The earliest record"],
  ["latest", "The end"],
  ["time", "A time"],
  ["offset", "An offset"],
  ["shift", "A shift"],
];
const COLUMNS = [
  "Partition:partition",
  "Log.number.wide:end",
  "Now.number:old",
  "New.number:new",
  "Effect:effect",
];

function effect({ skipped, repeated }) {
  if (skipped) return badge("warn", `Skips ${count(skipped)}`);
  return repeated ? `Repeats ${count(repeated)}` : el("span.faint", "None");
}

const line = (move) => [
  String(move.partition),
  `${count(move.start)} to ${count(move.end)}`,
  count(move.old),
  el("b", count(move.new)),
  effect(move),
];

/** The effect sorts from the most skipped offsets to the most repeated. */
const withEffect = (move) => ({ ...move, effect: (move.repeated ?? 0) - (move.skipped ?? 0) });

const moves = ({ topics }) =>
  el(
    "div.moves",
    { tabindex: 0 },
    topics.map(({ topic, partitions }) => [
      el("h3", name(topic)),
      dialogTable(COLUMNS, partitions.map(withEffect), line, "partition"),
    ]),
  );

function targetFields() {
  const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  const fields = {
    time: field("Time", { name: "time", type: "datetime-local", step: 1 }, `In the zone ${zone}.`),
    offset: field("Offset", { name: "offset" }, "One outside a log becomes its start or end."),
    shift: field("Shift by", { name: "shift" }, "-100 goes back, and 100 forward."),
  };
  for (const each of Object.values(fields)) each.hidden = true;
  return fields;
}

function askForPreview(group, { time, ...chosen }) {
  const time_ms = chosen.to === "time" ? new Date(time).getTime() : 0;
  if (Number.isNaN(time_ms)) return Promise.reject(new Error("Give a whole date and time."));
  return post("offsets/preview", { ...chosen, group, time_ms: Math.max(time_ms, 0) });
}

export function resetOffsets(group) {
  const targets = targetFields();
  const subject = group || "unnamed";
  let shown = null; // the preview
  let edits = 0; // a preview that was asked for before the last edit is dropped

  function show(preview, ...content) {
    shown = preview;
    controls.form.querySelector("footer .primary").disabled = !preview;
    controls.form.querySelector("[role=alert]").replaceChildren();
    controls.show(content);
  }

  async function preview() {
    const asked = ++edits;
    show(null);
    const answer = await askForPreview(group, values(controls.form)).catch((error) => error);
    if (asked !== edits) return;
    if (answer instanceof Error) show(null, notice("bad", answer.message));
    else show(answer, moves(answer), answer.loss && nameRequest(subject, answer.loss));
  }

  const onkeydown = (event) => {
    if (event.key !== "Enter" || !event.target.matches("input")) return;
    event.preventDefault();
    preview();
  };
  const controls = dialog({
    title: ["Reset the offsets of ", name(group)],
    submit: "Apply",
    large: true,
    content: el(
      "div.reset",
      { onkeydown },
      row(
        field("Topic", { name: "topic", placeholder: "All" }),
        field("Partition", { name: "partition", inputmode: "numeric", placeholder: "All" }),
      ),
      row(select("Move to", { name: "to" }, TARGETS), Object.values(targets)),
      button("Preview", preview),
    ),
    changed({ to }) {
      for (const [kind, each] of Object.entries(targets)) each.hidden = kind !== to;
      edits++;
      show(null);
    },
    action({ confirm }) {
      const answer = post("offsets/reset", { group, topics: shown.topics, confirm });
      return confirmed(subject, controls, answer, moves(shown));
    },
  });
  show(null);
}
