// Building elements. Every string becomes a text node, so nothing that an agent wrote is markup.

// Controls, direction marks and all else that would be invisible. A tab, and the selector that
// makes an emoji colourful, disguise nothing.
const UNSEEN = /((?!\t|\ufe0f)[\p{Cc}\p{Cf}\p{Cs}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}])/u;
const NAMED = { "\n": "\\n", "\r": "\\r" };

function spelt(character) {
  const mark = document.createElement("span");
  const code = character.codePointAt(0).toString(16).toUpperCase().padStart(4, "0");
  mark.className = "unseen";
  mark.textContent = NAMED[character] ?? `U+${code}`;
  return mark;
}

export function fill(element, ...children) {
  for (const child of children.flat(Infinity)) {
    if (child instanceof Node) element.append(child);
    else if (child || child === 0) {
      for (const [at, part] of String(child).split(UNSEEN).entries())
        element.append(at % 2 ? spelt(part) : part);
    }
  }
  return element;
}

/** `el("a.big", {href}, ...children)`. The properties may be left out. */
export function el(name, ...rest) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  if (rest[0]?.constructor === Object) Object.assign(element, rest.shift());
  return fill(element, rest);
}

/** Someone else's words, kept from reordering ours if they run right to left. */
export const said = (text) => el("bdi", text);
export const prose = (text) =>
  text &&
  el(
    "blockquote",
    text.split(/\r?\n/).map((line) => el("div", line || " ")),
  );
export const link = (id, text) =>
  el(text ? "a" : "a.id", { href: `#/${id}` }, text ? said(text) : id);
/** Our own sentence about some ids, each of which becomes a link. */
export const linked = (text) =>
  text.split(/\b([redp]_[0-9a-z]{12})\b/).map((part, at) => (at % 2 ? link(part) : said(part)));
/** Where a run's work was done and by which client, to follow a line's other facts. */
export const origin = ({ project, client }) => [
  project && [" · ", said(project)],
  client && [" · ", said(client)],
];
export const words = (name) => name.replaceAll("_", " ");
export const counted = (n, noun) => `${n.toLocaleString()} ${noun}${n === 1 ? "" : "s"}`;

export function sizeText(bytes) {
  const power = [3, 2, 1].find((each) => bytes >= 1024 ** each);
  if (!power) return counted(bytes, "byte");
  const number = (bytes / 1024 ** power).toLocaleString([], { maximumFractionDigits: 1 });
  return `${number} ${" KMG"[power]}iB`;
}

const TONES = {
  good: "applied completed recovered committed done reversible created restore undone compensated approved",
  bad: "needs_attention failed unknown mismatched irreversible conflict denied blocked deleted",
  warn: "awaiting_approval partly_recovered partly_undone abandoned paused scheduled stays uncertain compensatable time_bounded compensate",
};

const toneOf = (state) => Object.keys(TONES).find((each) => TONES[each].split(" ").includes(state));

export function badge(state, tone = toneOf(state)) {
  return el(`span.badge.${tone ?? "plain"}`, words(state));
}

export function when(at) {
  const date = new Date(at);
  const today = date.toDateString() === new Date().toDateString();
  const text = today ? date.toLocaleTimeString() : date.toLocaleString();
  return el("time", { dateTime: at }, text);
}

export function facts(pairs) {
  const given = Object.entries(pairs).filter(([, value]) => value && value.length !== 0);
  return el(
    "dl",
    given.map(([name, value]) => [el("dt", name), el("dd", value)]),
  );
}

export const section = (title, ...children) => el("section", el("h2", title), children);

/** The part of a page's memory that has this name. */
export function within(memory, name) {
  memory[name] ??= {};
  return memory[name];
}

/**
 * A long list, a stretch at a time, so that the page never builds more than a person can read.
 * The `weight` of a stretch's items comes to about `size`.
 */
export function stretches(list, items, draw, options = {}) {
  const { size = 200, noun = "item", memory = {}, weight = () => 1 } = options;
  let shown = 0;
  function next() {
    let end = shown;
    for (let room = size; room > 0 && end < items.length; end++) room -= weight(items[end]);
    return end;
  }
  const more = el("button.more", { type: "button", onclick: () => grow(next(), true) });
  function grow(upTo, byHand) {
    const first = list.children.length;
    fill(list, items.slice(shown, upTo).map(draw));
    shown = memory.shown = Math.min(upTo, items.length);
    more.textContent = `Show more (${counted(items.length - shown, noun)} not shown)`;
    more.hidden = shown === items.length;
    if (byHand && more.hidden) list.children[first].querySelector("a, input, summary")?.focus();
  }
  grow(Math.max(next(), memory.shown ?? 0));
  return [list, more];
}

/** What a person has to correct in a form. */
export class Mistake extends Error {}

export const NO_ANSWER =
  "No answer came, so it may or may not have been done. Look before you repeat it.";

/**
 * Ask in a dialog. Resolves to the form's values, or to nothing if the person backs out.
 * If `submit` throws, the dialog says why and stays open with all that was typed.
 * In a `wary` dialog, Enter backs out.
 */
export function ask(title, fields, { verb, back = "Go back", submit, wary = false }) {
  const dialog = el("dialog", { ariaLabel: title });
  const problem = el("div", { role: "alert" });
  const confirm = el("button.primary", { type: "submit" }, verb);
  const leave = { type: "button", autofocus: wary, onclick: () => dialog.close() };
  return new Promise((resolve) => {
    async function onsubmit(event) {
      event.preventDefault();
      if (confirm.ariaBusy) return;
      const answer = Object.fromEntries(new FormData(event.target));
      confirm.ariaBusy = "true";
      try {
        await submit?.(answer);
        resolve(answer);
        dialog.close();
      } catch (error) {
        const text = error instanceof Mistake ? error.message : NO_ANSWER;
        problem.replaceChildren(el("p.banner.bad", text));
      } finally {
        confirm.ariaBusy = null;
      }
    }
    const buttons = el("div.actions", confirm, el("button", leave, back));
    dialog.onclose = () => {
      dialog.remove();
      resolve();
    };
    document.body.append(
      fill(dialog, el("form", { onsubmit }, el("h2", title), fields, problem, buttons)),
    );
    dialog.showModal();
  });
}

export const reasonField = (label) =>
  el(
    "label.field",
    label,
    el("input", {
      name: "reason",
      required: true,
      maxLength: 2000,
      pattern: ".*\\S.*",
      autocomplete: "off",
    }),
  );
