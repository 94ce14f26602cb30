// The fields of forms, and the modal dialog in which an action is asked for.

import { refresh } from "./api.js";
import { el, patch } from "./dom.js";
import { button, name, notice } from "./widgets.js";

const PLAIN = { autocomplete: "off", autocapitalize: "off", spellcheck: "false" };
let fieldCount = 0;

export const values = (form) => Object.fromEntries(new FormData(form));

function labelled(label, control, hint) {
  control.id = `field-${++fieldCount}`;
  if (hint) control.setAttribute("aria-describedby", `${control.id}-hint`);
  const help = hint && el("small", { id: `${control.id}-hint` }, hint);
  return el("div.field", el("label", { for: control.id }, label), control, help);
}

/** `field("Partitions", {name: "partitions", value: 1}, "A hint")`. */
export const field = (label, attributes, hint) =>
  labelled(label, el("input", { ...PLAIN, ...attributes }), hint);

export const textArea = (label, { value, ...attributes }, hint) =>
  labelled(label, el("textarea", { ...PLAIN, rows: 5, ...attributes }, value), hint);

/** Each option is [value, text]. */
export function select(label, { value: chosen, ...attributes }, options, hint) {
  const option = ([value, text]) =>
    el("option", { value, selected: String(value) === String(chosen ?? "") }, text);
  return labelled(label, el("select", attributes, options.map(option)), hint);
}

export const checkbox = (label, attributes) =>
  el("label.check", el("input", { type: "checkbox", ...attributes }), label);

/** Fields side by side, as far as they fit. */
export const row = (...fields) => el("div.fields", fields);

/**
 * Open a modal form. The focus returns to where it was when the dialog closes.
 *
 * `action(values, controls)` runs on submit. The dialog shows the error that it throws, stays open
 * if it returns false, and otherwise closes and refreshes the page. `changed(values, controls)`
 * runs after each edit. The controls are the `form`, `show(...children)` for a preview below the
 * fields, `label(text)` for the submit button, and `close()`. With `confirm`, the user must type
 * that name first.
 */
export function dialog({ title, content, submit, danger, large, confirm, action, changed }) {
  const result = el("div.result", { "aria-live": "polite" });
  const failure = el("div", { role: "alert" });
  const go = el(`button.button.${danger ? "danger" : "primary"}`, submit);
  const typed =
    confirm != null && field(["Type ", el("b", name(confirm)), " to confirm"], { name: "confirm" });
  const close = () => box.close();
  const footer = el("footer", button(action ? "Cancel" : "Close", close), action && go);
  const form = el("form", el("h2", { id: "dialog-title" }, title), content, result, typed, failure, footer);
  const box = el(large ? "dialog.large" : "dialog", { "aria-labelledby": "dialog-title" }, form);
  const controls = {
    form,
    close,
    show: (...children) => patch(result, children),
    label: (text) => go.replaceChildren(text),
  };
  const check = () => {
    go.disabled = Boolean(typed) && ![values(form).confirm, values(form).confirm.trim()].includes(confirm);
  };
  form.oninput = ({ target }) => {
    check();
    if (target.name !== "confirm") changed?.(values(form), controls);
  };
  form.onsubmit = async (event) => {
    event.preventDefault();
    if (form.ariaBusy || !action) return; // a second click must not act twice
    form.ariaBusy = "true";
    failure.replaceChildren();
    try {
      if ((await action(values(form), controls)) === false) return;
      close();
      refresh();
    } catch (error) {
      failure.replaceChildren(notice("bad", error.message));
    } finally {
      form.ariaBusy = null;
    }
  };
  box.onclose = () => box.remove();
  check();
  document.body.append(box);
  box.showModal();
  return controls;
}
