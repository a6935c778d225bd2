// The rows that some work changed, as a table with old and new values, a page at a time.

import { action, call } from "./api.js";
import { badge, el, said } from "./dom.js";
import { rebuild } from "./focus.js";

const PAGE = 25;

function cell({ before, after }, column) {
  const [old, now] = [before, after].map((side) =>
    Object.hasOwn(side, column) ? side[column] : null,
  );
  return el("td", old !== null && el("del", said(old)), " ", now !== null && el("ins", said(now)));
}

function table(name, columns, rows, isNamed) {
  const line = (row) =>
    el(
      "tr",
      el("th", { scope: "row" }, said(row.key)),
      el("td.action", row.action, row.conflict && [" ", badge("conflict")]),
      columns.map((column) => cell(row, column)),
    );
  const heads = ["Row", "Change", ...columns].map((each) => el("th", { scope: "col" }, said(each)));
  // It takes the focus, so that the arrow keys can scroll a wide table.
  return el(
    "div.table",
    { role: "region", ariaLabel: `Rows of ${name}`, tabIndex: 0 },
    el(
      "table",
      isNamed && el("caption", said(name)),
      el("thead", el("tr", heads)),
      el("tbody", rows.map(line)),
    ),
  );
}

/** `which` has the `target`, and may have a `table`, and a `plan` whose conflicts come first. */
export async function changedRows(which, memory) {
  const view = el("div");
  const fetchFrom = (start) => call("rows", { ...which, limit: PAGE, cursor: String(start) });
  function turn(label, start, isPossible) {
    const go = async () => isPossible && draw(await fetchFrom(start));
    // Not `disabled`, which would drop the focus on reaching the last page.
    return Object.assign(action(label, go), { ariaDisabled: String(!isPossible) });
  }
  function draw({ rows, columns, start, total }) {
    memory.firstRow = start;
    const [end, names] = [start + rows.length, new Set(rows.map((row) => row.table))];
    const [from, to, of] = [start + 1, end, total].map((n) => n.toLocaleString());
    rebuild(view, () => [
      total > PAGE &&
        el(
          "div.actions",
          turn("Previous rows", Math.max(start - PAGE, 0), start > 0),
          turn("Next rows", end, end < total),
          el("span.muted", { role: "status" }, `${from} to ${to} of ${of}`),
        ),
      [...names].map((name) =>
        table(
          name,
          columns[name],
          rows.filter((row) => row.table === name),
          !which.table,
        ),
      ),
    ]);
  }
  let found = await fetchFrom(memory.firstRow ?? 0);
  if (found.total === 0) return null;
  if (found.rows.length === 0) found = await fetchFrom(0);
  draw(found);
  return view;
}
