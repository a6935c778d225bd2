// A mail as its reader will see it, and its attachments.

import { action, bytesOf } from "./api.js";
import { plain } from "./diff.js";
import { el, facts, said, sizeText } from "./dom.js";
import { concealed, holdsSecret, isSecretName } from "./secrets.js";

// Told by its first bytes, since the agent chose its name. None of these can run in the page.
const SIGNATURES = {
  "application/pdf": /^%PDF-/,
  "image/png": /^\x89PNG\r\n/,
  "image/jpeg": /^\xff\xd8\xff/,
  "image/gif": /^GIF8[79]a/,
  "image/webp": /^RIFF....WEBP/s,
};
// Documents without macros, and an archive. Any other name might run when it is double-clicked.
const HARMLESS_NAME = /\.(docx|xlsx|pptx|zip)$/i;

function textOf(bytes) {
  try {
    return bytes.includes(0) ? null : new TextDecoder("utf-8", { fatal: true }).decode(bytes);
  } catch {
    return null;
  }
}

/** Shows the bytes that are sent. Returns what goes below the attachment's name. */
function opened(bytes, name) {
  const start = String.fromCharCode(...bytes.subarray(0, 12));
  const type = Object.keys(SIGNATURES).find((each) => SIGNATURES[each].test(start));
  const text = type ? null : textOf(bytes);
  if (text !== null) return plain(text);
  const href = URL.createObjectURL(new Blob([bytes], { type: type ?? "application/octet-stream" }));
  if (type?.startsWith("image/")) return el("img", { src: href, alt: "The attached picture" });
  if (type) {
    const tab = el("a", { href, target: "_blank", rel: "noopener" }, "a new tab");
    tab.click();
    return el("p.muted.small", "It opens in ", tab, ", in the browser's own PDF viewer.");
  }
  const download = HARMLESS_NAME.test(name) ? name : `${name}.bin`;
  el("a", { href, download }).click();
  return el("p.muted.small", "This page cannot show it. It is downloaded as ", said(download), ".");
}

function attachment({ name, source, digest, size, excerpt, is_cut }, id) {
  const isSecret = isSecretName(source ?? name) || holdsSecret(excerpt ?? "");
  const view = el(
    "div",
    excerpt && (isSecret ? concealed(name, () => plain(excerpt)) : plain(excerpt)),
  );
  const open = action(excerpt ? "Show all of it" : "Open", async () =>
    view.replaceChildren(opened(await bytesOf("attachment", { id, digest }), name)),
  );
  const about = el("span.muted", ` · ${sizeText(size)}`, source !== name && [" · ", said(source)]);
  return el(
    "div.attachment",
    { role: "group", ariaLabel: "Attachment", title: `SHA-256 ${digest}` },
    el(
      "div.actions",
      el("span.grow", el("span.muted", "Attached: "), el("strong", said(name)), about),
      (!excerpt || is_cut) && open,
    ),
    view,
  );
}

/** `id` is that of the draft or the effect that holds it. */
export function mail({ headers, body, attachments }, id) {
  const rows = {};
  for (const [name, value] of headers) rows[name] = [...(rows[name] ?? []), el("div", said(value))];
  return el(
    "article.mail",
    facts(rows),
    plain(body, "letter"),
    attachments.map((each) => attachment(each, id)),
  );
}
