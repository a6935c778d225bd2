// Parts of a page that are fetched when they are opened, and stay open when it is drawn again.

import { el, fill, Mistake, within } from "./dom.js";

const loading = new Set();
/** By a fold's memory: the body that it has fetched, and for which `version`. */
const fetched = new WeakMap();

/** Resolves once every open fold has its contents, and so the page has its full height. */
export async function unfolded() {
  while (loading.size > 0) await Promise.all(loading);
}

/** What stands in for a part of the page that could not be fetched. */
export function failed(error) {
  if (error instanceof Mistake) return el("p.banner.bad", error.message);
  console.error(error);
  return el("p.banner.bad", "This could not be fetched.");
}

/** An element with some contents. If they are a promise that fails, it says why. */
export function later(name, contents) {
  if (!(contents instanceof Promise)) return el(name, [contents]);
  const body = el(name);
  const work = contents
    .catch(failed)
    .then((content) => fill(body, content))
    .finally(() => loading.delete(work));
  loading.add(work);
  return body;
}

/**
 * Returns a function that gives the body of a fold. `load` is called with the fold's own memory,
 * and again only for another `version`.
 */
function bodyOf(own, load, version) {
  return () => {
    if (!fetched.has(own) || fetched.get(own).version !== version)
      fetched.set(own, { version, body: later("div.detail", load(own)) });
    return fetched.get(own).body;
  };
}

/** A summary that opens. Its `id` names it in the page's memory. `open` is how it starts. */
export function fold(head, load, memory, { version, open = false }) {
  const own = within(within(memory, "folds"), head.id);
  own.open ??= open;
  const body = bodyOf(own, load, version);
  const details = el("details", { open: own.open }, head, own.open && body());
  details.ontoggle = () => {
    own.open = details.open;
    if (details.open === details.children.length > 1) return;
    if (details.open) return details.append(body());
    details.lastChild.remove();
    fetched.delete(own);
  };
  return details;
}

/** Like `fold`, for a line that holds other controls. Returns a button, and what it opens. */
export function disclosure(id, label, load, memory, version) {
  const own = within(within(memory, "folds"), id);
  const body = bodyOf(own, load, version);
  const panel = el("div");
  const button = el("button.disclosure", { type: "button", id }, label);
  function show(open) {
    own.open = open;
    button.ariaExpanded = String(open);
    panel.replaceChildren(...(open ? [body()] : []));
    if (!open) fetched.delete(own);
  }
  button.onclick = () => show(!own.open);
  show(Boolean(own.open));
  return [button, panel];
}
