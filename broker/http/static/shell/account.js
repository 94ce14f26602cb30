// The login form, and the user's name in the header with the button that logs out.

import { get, post } from "../api.js";
import { el, patch, stylesheet } from "../dom.js";
import { visible } from "../format.js";
import { field, values } from "../forms.js";
import { changeSession, hasSession } from "../session.js";
import { button, notice } from "../widgets.js";

stylesheet("styles/account.css");

const ENDED = "Your session has ended. Log in again to go on.";
const account = document.getElementById("account");

function showUser({ user }) {
  const shown = user == null ? "" : visible(user);
  patch(account, shown ? [el("span.user", { title: shown }, shown), button("Log out", logOut)] : []);
}

/** The cookie is of no use without the key, so this holds even if the broker does not answer. */
async function logOut() {
  await post("logout").catch(() => {});
  changeSession(null);
}

function form(submit, ...fields) {
  const failure = el("div", { role: "alert" });
  const go = el("button.button.primary", submit);
  async function onsubmit(event) {
    event.preventDefault();
    const given = values(event.target);
    go.disabled = true;
    failure.replaceChildren();
    try {
      const { key } = await post("login", given);
      changeSession(key);
    } catch (error) {
      failure.replaceChildren(notice("bad", error.message));
      go.disabled = false;
      event.target.querySelector("[type=password]").select();
    }
  }
  return el("form", { onsubmit }, fields, failure, go);
}

const secret = (label, name, autocomplete, hint) =>
  field(label, { name, type: "password", autocomplete, required: true }, hint);

function loginCard({ takes_password: byPassword, takes_token: byToken, ...refusals }) {
  const refusal = refusals.refusal ?? (isSecureContext ? null : refusals.refusal_over_http);
  if (refusal) return [el("h1", "The console is closed"), el("p.faint", refusal)];
  return [
    el("h1", "Log in"),
    hasSession ? notice("warn", ENDED) : el("p.faint", "You will see what your user may see."),
    byPassword &&
      form(
        "Log in",
        field("User", { name: "user", autocomplete: "username", required: true }),
        secret("Password", "password", "current-password"),
      ),
    byToken &&
      form("Log in with a token", secret("Access token", "token", "off", "As a client sends it by OAUTHBEARER.")),
  ];
}

/** Take the page away, with all that it showed. The address stays, for after the login. */
async function showLogin() {
  const card = el("div.card.login");
  document.querySelectorAll("dialog, header nav, #status, #account").forEach((each) => each.remove());
  document.querySelector("main").replaceWith(el("main", card));
  document.title = "Log in · klamm";
  const failed = (error) => [el("h1", "Unavailable"), el("p.faint", error.message)];
  patch(card, await get("session").then(loginCard, failed));
  card.querySelector("input")?.focus();
}

addEventListener("unauthorized", showLogin, { once: true });
addEventListener("answer", ({ detail }) => showUser(detail));
// A page that is refused brings no answer, and its user must still be able to log out.
if (hasSession) get("status").then(({ broker }) => showUser(broker), () => {});
