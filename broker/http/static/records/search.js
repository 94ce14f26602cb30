// A search: short steps, each from the position that the last one gave, until a page is full.
// The broker keeps nothing between them, so to stop is simply to ask no more.

import { post } from "../api.js";
import { el } from "../dom.js";
import { count } from "../format.js";
import { isPassing } from "../shell/status.js";
import { address, button, empty, query, step } from "../widgets.js";
import { toQuery } from "./form.js";
import { addNotes, counted, notices } from "./notices.js";
import { recordList } from "./rows.js";

const PAGE_RECORDS = 50;
const MOST_SHOWN = 1000;

const begun = () => ({ records: [], notes: [], found: 0, wanted: PAGE_RECORDS, searched: 0 });

function take(state, answer) {
  const { position, done, searched, total, partitions, unavailable } = answer;
  Object.assign(state, { position, done, searched, total, partitions, unavailable });
  state.held = answer.held ?? state.held;
  state.notes = addNotes(state.notes, answer.notes);
  state.found += answer.records.length;
  state.records = [...state.records, ...answer.records].slice(-MOST_SHOWN);
}

function summary({ found, records, searched, total, partitions, done, stopped }, isFiltered) {
  if (total == null) return stopped ? "Stopped." : "Searching…";
  const shown = found > records.length ? `, of which the last ${count(records.length)} are shown` : "";
  const matches = found === 1 ? "1 match" : `${count(found)} matches`;
  const what = (isFiltered ? matches : counted(found, "record")) + shown;
  const part = done && searched === total ? "all" : `${count(searched)} of`;
  const extent = `${part} ${counted(total, "offset")} in ${counted(partitions, "partition")}`;
  return `${stopped ? "Stopped. " : ""}${what}. ${isFiltered ? "Searched" : "Read"} ${extent}.`;
}

/** The likely slip in conditions that nothing meets, as a sentence, if there is one. */
function slip({ key, text, field, header }) {
  const [padded] = Object.entries({ key, text }).find(([, t]) => t && t !== t.trim()) ?? [];
  if (padded) return `The ${padded} that you gave has a space at one end.`;
  if (/=\s*'.*'\s*$/.test(field)) return "A field's value takes double quotes, or none.";
  return /^[^=]*:[^=]*$/.test(header) ? "A header's value comes after an equals sign." : "";
}

function nothing({ total, held, unavailable }, asked, isFiltered) {
  const { offset, from_ms, partition } = asked;
  if (unavailable) return empty("No records so far", "Not every partition could be read.");
  if (held && !total) return empty("No records yet", "They show once the transaction has ended.");
  if (isFiltered && total) {
    return empty("No matches", `No record meets all the conditions. ${slip(asked)}`.trim());
  }
  if (total) return empty("No records", "These offsets hold no records that a consumer is given.");
  if (offset || from_ms != null) return empty("No records", "Nothing has been written from there on.");
  return empty("No records", `This ${partition ? "partition" : "topic"} is empty.`);
}

export async function search({ parameters, memory, signal, draw }) {
  const asked = toQuery(parameters);
  const isFiltered = Boolean(asked.key || asked.header || asked.text || asked.field);
  const state = memory.get("search") ?? memory.set("search", begun()).get("search");
  const list = recordList(asked.topic);
  const isRunning = () =>
    !state.stopped && !state.failure && !state.done && state.found < state.wanted;
  let turn = 0; // an answer that comes after Stop is dropped, and its step is taken again later

  function stop() {
    turn++;
    state.stopped = true;
    show();
  }

  function more() {
    if (state.found >= state.wanted) state.wanted = state.found + PAGE_RECORDS;
    state.stopped = state.done = state.failure = false;
    run();
  }

  function control() {
    if (isRunning()) return button("Stop", stop);
    if (state.done) return state.unavailable && button("Try again", more);
    return button(state.stopped || state.failure ? "Continue" : "More results", more);
  }

  function show() {
    const { records, searched, total, done } = state;
    const bar = (...last) =>
      el(
        "div.pager",
        el("span", { role: last.length > 0 && "status" }, summary(state, isFiltered)),
        isRunning() && el("progress", { max: total || 1, value: searched, "aria-label": "Progress" }),
        control(),
        last,
      );
    const live = { ...parameters, start: "live", offset: null, time: null };
    draw([
      bar(step("Live tail", address("records", live))),
      notices(state),
      records.length > 0 ? list(records) : done && nothing(state, asked, isFiltered),
      records.length > 15 && bar(),
    ]);
  }

  async function run() {
    const mine = ++turn;
    show();
    while (isRunning() && !signal.aborted) {
      const view = `records${query({ ...asked, most: state.wanted - state.found })}`;
      const answer = await post(view, { position: state.position }).catch((error) => error);
      if (mine !== turn || signal.aborted) return;
      if (!(answer instanceof Error)) take(state, answer);
      else if (mine > 1 || state.position || isPassing(answer)) state.failure = answer.message;
      else throw answer;
      show();
    }
  }

  // An action, such as writing a record, has changed the topic.
  function restart() {
    for (const name in state) delete state[name];
    Object.assign(state, begun());
    run();
  }

  addEventListener("refresh", restart, { signal });
  await run();
}
