// The broker decides whether an action destroys data. If it does, the form asks for the name.

import { el } from "../dom.js";
import { field } from "../forms.js";
import { name, notice } from "../widgets.js";

const NEEDS_NAME = 428;

/** What would be lost, and the field for the name. */
export const nameRequest = (subject, loss) => [
  notice("warn", loss),
  field(["Type ", el("b", name(subject)), " to confirm"], { name: "confirm" }),
];

/** Await an action's answer, or else ask for the name below `above` and return false. */
export async function confirmed(subject, { form, show }, answer, above = []) {
  try {
    return await answer;
  } catch (error) {
    if (error.status !== NEEDS_NAME) throw error;
    show(above, nameRequest(subject, error.message));
    form.elements.confirm.focus();
    return false;
  }
}
