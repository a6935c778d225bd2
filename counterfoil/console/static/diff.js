// A backend's diff, as one column or as the two versions side by side.

import { el, stretches } from "./dom.js";

const LINES = { size: 400, noun: "line" };
const LONG_LINE = 2000;

function linesOf(diff) {
  const lines = diff.replace(/\n$/, "").split("\n");
  // Inside a hunk, the same marks are a removed line and an added one.
  const heads = (at) =>
    /^--- .*\n\+\+\+ .*\n@@/.test(lines.slice(Math.max(at, 0), at + 3).join("\n")) &&
    !/^[-+ @]/.test(lines[at - 1] ?? "");
  return lines.flatMap((text, at) => {
    const named =
      (text.startsWith("--- ") && heads(at)) || (text.startsWith("+++ ") && heads(at - 1));
    const head = named || text.startsWith("@@");
    const kind = head ? "head" : ({ "+": "added", "-": "removed", " ": "same" }[text[0]] ?? "note");
    // One line of megabytes would stall the page as surely as a million lines.
    const count = Math.ceil(text.length / LONG_LINE) || 1;
    return Array.from({ length: count }, (_, n) => ({
      kind,
      text: text.substr(n * LONG_LINE, LONG_LINE),
    }));
  });
}

const cell = (line) => el(`div.${line?.kind ?? "gap"}`, line?.text || " ");

export function unified(diff) {
  return diff && el("div.diff", stretches(el("div.lines"), linesOf(diff), cell, LINES));
}

export function sideBySide(diff, left, right) {
  const rows = [];
  let removed = [];
  let added = [];
  function pair() {
    for (let at = 0; at < Math.max(removed.length, added.length); at++)
      rows.push([removed[at], added[at]]);
    [removed, added] = [[], []];
  }
  for (const line of linesOf(diff)) {
    if (line.kind === "removed") removed.push(line);
    else if (line.kind === "added") added.push(line);
    // The columns' titles say what a file's two heading lines would.
    else if (line.kind !== "head" || line.text.startsWith("@@")) {
      pair();
      rows.push(line.kind === "same" ? [line, line] : [line]);
    }
  }
  pair();
  const grid = el("div.lines.sides", el("div.title", left), el("div.title", right));
  return el(
    "div.diff",
    stretches(grid, rows, (row) => row.map(cell), LINES),
  );
}
