// Keeping the keyboard's place while the elements around it are replaced.

import { fill } from "./dom.js";

const signature = (element) =>
  element.id || `${element.tagName} ${element.hash ?? element.textContent.split("(")[0]}`;

/** Describes the focused element, if it is inside `parent`, so that its successor can be found. */
export function focusIn(parent) {
  const focused = document.activeElement;
  return focused !== parent && parent.contains(focused) ? signature(focused) : null;
}

/** Focuses what `focusIn` described or, if that has gone, the page as a whole. */
export function refocus(parent, described) {
  const controls = described ? parent.querySelectorAll("a, button, input, select, summary") : [];
  const again = [...controls].find((each) => signature(each) === described);
  (again ?? document.querySelector("main")).focus({ preventScroll: true });
}

/** Gives `parent` the children that `build` returns, which may include some that it has now. */
export function rebuild(parent, build) {
  const focused = focusIn(parent);
  parent.replaceChildren(fill(document.createDocumentFragment(), build()));
  if (focused) refocus(parent, focused);
}
