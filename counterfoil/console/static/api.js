// Calls to the engine, and buttons that make them.

import { el, fill, Mistake, NO_ANSWER } from "./dom.js";

export class Refusal extends Mistake {
  constructor(body) {
    super(`${body.message} ${body.state}`);
    this.code = body.error;
  }
}

// A person's own token lasts only as long as the tab. That of a local page ends with its process.
const keptToken = () => sessionStorage.token ?? localStorage.token;

async function post(name, given, token = keptToken()) {
  const headers = { Authorization: `Bearer ${token}`, "Content-Type": "application/json" };
  const response = await fetch(`api/${name}`, {
    method: "POST",
    headers,
    body: JSON.stringify(given),
  });
  if (response.ok) return response;
  throw new Refusal(await response.json());
}

export const call = async (name, given = {}, token) => (await post(name, given, token)).json();
export const bytesOf = async (name, given) =>
  new Uint8Array(await (await post(name, given)).arrayBuffer());

export function tell(text, tone = "good") {
  const notice = document.getElementById("notice");
  notice.replaceChildren();
  if (text) fill(notice, el(`p.banner.${tone}`, text));
}

export const redraw = () => dispatchEvent(new Event("redraw"));

/** A button that is busy while its work runs, and says why if that fails. */
export function action(label, work, kind = "plain") {
  const button = el(`button.${kind}`, { type: "button" }, label);
  button.onclick = async () => {
    if (button.ariaBusy) return;
    button.ariaBusy = "true";
    tell();
    try {
      await work();
    } catch (error) {
      tell(error instanceof Refusal ? error.message : NO_ANSWER, "bad");
    } finally {
      button.ariaBusy = null;
    }
  };
  return button;
}

/** Hides controls from a person whose token lacks the role. With `deed`, they are told why. */
export function only(role, controls, deed) {
  for (const each of [controls].flat().filter(Boolean)) each.classList.add(`for-${role}`);
  return deed ? [controls, lacking(role, deed)] : controls;
}

export const lacking = (role, deed) =>
  el(`span.muted.small.unless-${role}`, `${deed} takes an ${role}, which you are not.`);

/** Long work. Each pulse moves the bar. */
export async function withProgress(subject, work) {
  const bar = el("progress", { id: `progress-${subject}`, ariaLabel: "Progress" });
  tell(["Working… ", bar], "plain");
  const result = await work;
  tell();
  return result;
}
