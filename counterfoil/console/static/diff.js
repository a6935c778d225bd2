// A backend's diff, as one column or as the two versions side by side.

import { el, stretches } from "./dom.js";
import { concealed, holdsSecret, isSecretName } from "./secrets.js";

// A line weighs about as many as it would fill. A character that is spelt out fills much more.
const filled = ({ text }) => (text.length + 20 * (text.match(/\p{C}/gu)?.length ?? 0)) / 120;
const weight = (row) => Math.max(1, ...[row].flat().filter(Boolean).map(filled));
const LINES = { size: 400, noun: "line", weight };
const LONG_LINE = /.{1,2000}/gsu;
const KINDS = { "+": "added", "-": "removed", " ": "same" };

function linesOf(diff) {
  const lines = diff.replace(/\n$/, "").split("\n");
  // Inside a hunk, the same marks are a removed line and an added one.
  const heads = (at) =>
    /^--- .*\n\+\+\+ .*\n@@/.test(lines.slice(Math.max(at, 0), at + 3).join("\n")) &&
    !/^[-+ @]/.test(lines[at - 1] ?? "");
  const found = [];
  lines.forEach((text, at) => {
    const named =
      (text.startsWith("--- ") && heads(at)) || (text.startsWith("+++ ") && heads(at - 1));
    const head = named || text.startsWith("@@");
    const kind = head ? "head" : (KINDS[text[0]] ?? "note");
    // One line of megabytes would stall the page as surely as a million lines.
    if (text.length <= 2000) found.push({ kind, text });
    else for (const part of text.match(LONG_LINE)) found.push({ kind, text: part });
  });
  return found;
}

const cell = (line) => el(`div.${line?.kind ?? "gap"}`, line?.text || " ");

/** What a diff's first stretch adds to the weight of the item that holds it: up to ten. */
export const heft = (diff) => Math.min((diff?.length ?? 0) / 1000, 10);

/** The paths in the two lines that head a file's hunks. */
const FILE_HEAD = /^--- "?([^\t\n]*?)"?(?:\t.*)?\n\+\+\+ "?([^\t\n]*?)"?(?:\t.*)?\n(?=@@)/gm;

export const isOfFiles = (diff) =>
  /^(--- .*\n\+\+\+ |(create|rewrite|remove) (file|folder|link)|move )/m.test(diff);

/** A hunk of a file is headed by line numbers, and a row by its table and key. */
export const isOfRows = (diff) => !isOfFiles(diff) && /^@@ .+ \(.*\)$/m.test(diff);

/** Draws a diff, with the hunks of each file that looks like a secret folded away. */
function guarded(diff, draw) {
  const heads = [...diff.matchAll(FILE_HEAD)];
  if (heads.length === 0) return holdsSecret(diff) ? concealed(null, () => draw(diff)) : draw(diff);
  const pieces = [];
  let drawn = 0;
  for (const [at, head] of heads.entries()) {
    const byName = head.slice(1).find(isSecretName);
    const end = hunksEnd(diff, head, heads[at + 1]);
    const text = diff.slice(head.index, end);
    if (!byName && !holdsSecret(text)) continue;
    if (head.index > drawn) pieces.push(draw(diff.slice(drawn, head.index)));
    const name = (byName ?? head[2]).split(/[\\/]/).pop();
    pieces.push(concealed(name, () => draw(text)));
    drawn = end;
  }
  return drawn < diff.length ? [pieces, draw(diff.slice(drawn))] : pieces;
}

/** Where a file's hunks end: before any lines that introduce the next file. */
function hunksEnd(diff, head, next) {
  let end = next?.index ?? diff.length;
  for (;;) {
    const start = diff.lastIndexOf("\n", end - 2) + 1;
    if (start <= head.index || /[-+ @\\]/.test(diff[start])) return end;
    end = start;
  }
}

const column = (diff) => el("div.diff", stretches(el("div.lines"), linesOf(diff), cell, LINES));

/** A patch of one file, without the lines that name the file. */
export function hunks(patch) {
  const body = patch.replace(
    /^(diff --git .*|--- .*\n\+\+\+ .*(?=\n@@)|(new|deleted) file mode 100644)\n/gm,
    "",
  );
  return body && column(body);
}

export const unified = (diff) => diff && guarded(diff, column);

/** A text in which no line is an addition or a removal, whatever it starts with. */
export function plain(text, look = "typed") {
  const lines = linesOf(text).map((line) => ({ ...line, kind: "same" }));
  return el(`div.diff.${look}`, stretches(el("div.lines"), lines, cell, LINES));
}

export const sideBySide = (diff, left, right) =>
  el(
    "div",
    guarded(diff, (part) => columns(part, left, right)),
  );

function columns(diff, left, right) {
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
