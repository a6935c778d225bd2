// Keeping what looks like a secret off the screen until it is asked for.

import { el, fill, said } from "./dom.js";
// biome-ignore lint/correctness/noUnresolvedImports: The server makes this file.
import { SECRET_PATH, SECRET_TEXT } from "./secret_signs.js";

const [secretPath, secretText] = [new RegExp(SECRET_PATH, "i"), new RegExp(SECRET_TEXT)];

export const isSecretName = (path) => secretPath.test(path.slice(-500).replaceAll("\\", "/"));
export const holdsSecret = (text) => secretText.test(text);
/** Whether a sentence, such as an effect's summary, names a file that looks like a secret. */
export const namesSecret = (sentence) =>
  sentence.split(/[\s"',()]+/).some((word) => /[._/]/.test(word) && isSecretName(word));

/** A button in place of what `build` makes, which until then is not in the page at all. */
export function concealed(name, build) {
  const body = el("div");
  const button = el("button", { type: "button", ariaExpanded: "false" }, "Show it");
  button.onclick = () => {
    const open = button.ariaExpanded !== "true";
    Object.assign(button, {
      ariaExpanded: String(open),
      textContent: open ? "Hide it" : "Show it",
    });
    body.replaceChildren();
    if (open) fill(body, build());
  };
  const why = el("span.grow.muted", name ? said(name) : "This", " may hold secrets.");
  return el("div.secret", el("div.actions", why, button), body);
}
