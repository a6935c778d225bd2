// Signing in and out, on a server for a team.

import { action, call, Refusal, tell } from "./api.js";
import { el, fill } from "./dom.js";

export function signInPage() {
  async function submit(event) {
    event.preventDefault();
    // What is copied from a chat or a settings file comes with quotes, or unseen characters.
    const pasted = new FormData(event.target).get("token");
    const token = pasted.replace(/[^!-~]/g, "").match(/cft_[0-9a-f]{64}/)?.[0] ?? "";
    try {
      await call("pulse", {}, token);
    } catch (error) {
      return tell(error instanceof Refusal ? error.message : "That could not be checked.", "bad");
    }
    sessionStorage.token = token;
    location.reload();
  }
  const field = {
    name: "token",
    type: "password",
    required: true,
    autocomplete: "current-password",
  };
  return [
    el("h1", "Sign in"),
    el(
      "form",
      { onsubmit: submit },
      el("label.field", "Your approver's or operator's token", el("input", field)),
      el("div.actions", el("button.primary", { type: "submit" }, "Sign in")),
    ),
  ];
}

/** With no `you`, the page is a local one, and its person may do everything. */
export function showAccount(you) {
  for (const role of ["approver", "operator"]) {
    document.body.classList.toggle(`no-${role}`, Boolean(you) && !you.roles.includes(role));
  }
  const account = document.getElementById("account");
  if (!you || account.firstChild) return;
  const leave = action("Sign out", () => {
    sessionStorage.clear();
    location.reload();
  });
  fill(account, el("span.muted.small", `${you.name} (${you.roles.join(", ")}) `), leave);
}
