// The live tail: asks each second for what has come, and keeps the newest records.

import { pause, post } from "../api.js";
import { el } from "../dom.js";
import { count } from "../format.js";
import { isPassing } from "../shell/status.js";
import { badge, button, empty, query } from "../widgets.js";
import { toQuery } from "./form.js";
import { addNotes, counted, notices } from "./notices.js";
import { recordList } from "./rows.js";

const PAUSE_MS = 1000;
const MOST_SHOWN = 300;
const LONG_HELD_MS = 5000; // a busy transactional producer nearly always has a transaction open

function take(state, { position, records, skipped, unavailable, held, notes }) {
  const isLongHeld = held?.first.some(({ age_ms }) => (age_ms ?? Infinity) >= LONG_HELD_MS);
  Object.assign(state, { position, unavailable, held: isLongHeld ? held : null, failure: null });
  state.notes = addNotes(state.notes, notes);
  state.found += records.length;
  state.skipped += skipped;
  const gap = skipped ? [{ unreadable: `Skipped ${counted(skipped, "offset")} to keep up.` }] : [];
  state.records = [...records, ...gap, ...state.records].slice(0, MOST_SHOWN);
}

function summary({ found, skipped }) {
  const kept = found > MOST_SHOWN ? `, of which the newest ${count(MOST_SHOWN)} at most are kept` : "";
  const lost = skipped ? ` Skipped ${counted(skipped, "offset")} in all.` : "";
  return `${counted(found, "new record")}${kept}.${lost}`;
}

export async function tail({ parameters, memory, signal, draw }) {
  const asked = toQuery(parameters);
  const begun = { records: [], notes: [], found: 0, skipped: 0 };
  const state = memory.get("tail") ?? memory.set("tail", begun).get("tail");
  const list = recordList(asked.topic);
  let waiting = new AbortController(); // aborted to ask again at once

  function toggle() {
    state.paused = !state.paused;
    waiting.abort();
    show();
  }

  function show() {
    const { paused, failure, position, records } = state;
    const running = failure ? ["bad", "Interrupted"] : ["good", "Live"];
    const [tone, label] = paused ? ["idle", "Paused"] : running;
    draw([
      el(
        "div.pager",
        el("span", position && el("b.live", badge(tone, label)), summary(state)),
        button(paused ? "Resume" : "Pause", toggle),
      ),
      notices(state),
      records.length > 0
        ? list(records)
        : position && empty("Waiting for records", "Those that are written from now on show here."),
    ]);
  }

  show();
  while (!signal.aborted) {
    waiting = new AbortController();
    if (!state.paused && !document.hidden) {
      const view = `records/tail${query(asked)}`;
      const answer = await post(view, { position: state.position }).catch((error) => error);
      if (answer instanceof Error && !isPassing(answer)) throw answer;
      if (answer instanceof Error) state.failure = `${answer.message} Trying again…`;
      else if (!state.paused || !state.position) take(state, answer);
      show();
    }
    await pause(PAUSE_MS, AbortSignal.any([signal, waiting.signal]));
  }
}
