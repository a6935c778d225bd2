// Keeping what looks like a secret off the screen until it is asked for.

import { el, fill, said } from "./dom.js";

const NAMES = [
  /\.?env(rc)?|\.env[._-][^/]*/,
  /[^/]+\.(env|pem|key|p8|p12|pfx|jks|keystore|kdbx|ppk|tfvars|tfstate|secrets?)/,
  /id_(rsa|dsa|ecdsa|ed25519)(?![^/]*\.pub$)[^/]*/,
  /[._](netrc|npmrc|pypirc|pgpass|s3cfg|dockercfg|htpasswd|git-credentials|dev\.vars|my\.cnf)/,
  /([^/]*[._-])?(secrets?|credentials?|passwords?|service[_-]?account)([._-][^/]*)?\.(json|ya?ml|toml|ini|txt|xml|csv|conf|cfg|properties)/,
  /([^/]*[._-])?(secrets?|credentials?|passwords?|service[_-]?account)|kubeconfig/,
  /(\.?secrets|\.ssh|\.aws|\.gnupg|\.kube|\.docker)\/[^/]+/,
];
// A copy that an editor or a person made is as secret as the original.
const SECRET_NAME = new RegExp(
  `(^|/)(${NAMES.map((each) => each.source).join("|")})(~|\\.(bak|old|orig|backup))?$`,
  "i",
);
const SECRET_TEXT =
  /-----BEGIN [A-Z ]{0,20}PRIVATE KEY|\b(gh[pousr]_|github_pat_|glpat-|[sr]k_live_|sk-(ant|proj)-|xox[a-z]-)[\w-]{16}|\bAKIA[0-9A-Z]{16}\b/;

export const isSecretName = (path) => SECRET_NAME.test(path.slice(-500).replaceAll("\\", "/"));
export const holdsSecret = (text) => SECRET_TEXT.test(text);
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
