// The net change of some work, by file and by table.

import { call, redraw } from "./api.js";
import { hunks } from "./diff.js";
import { badge, counted, el, link, said, section, within } from "./dom.js";
import { fold, later } from "./folds.js";
import { onePageMore, pagesOf } from "./pages.js";
import { pictures } from "./pictures.js";
import { changedRows } from "./rows.js";
import { concealed, holdsSecret, isSecretName } from "./secrets.js";

/** Files start unfolded until about this many lines are shown. A picture counts as `PICTURE`. */
const OPEN_LINES = 400;
const PICTURE = 60;
const OPEN_TABLES = 3;

export const historyLink = (location, label = "History") =>
  el("a", { href: `#/history/${encodeURIComponent(location.toWellFormed())}` }, label);

export const lineCounts = ({ added, removed }) =>
  added + removed > 0 &&
  el(
    "span.lines-changed",
    el("span.more-lines", `+${added.toLocaleString()}`),
    " ",
    el("span.fewer-lines", `−${removed.toLocaleString()}`),
  );

const rowCounts = (counts) =>
  ["inserted", "updated", "deleted"]
    .filter((action) => counts[action])
    .map((action) => `${counted(counts[action], "row")} ${action}`)
    .join(", ");

/** One file's diff or pictures. `file` is one of the net change of `target`. */
export async function fileChange(target, file) {
  const only = [file.location];
  const { diff, is_cut } = file.is_cut
    ? (await call("changes", { target, only })).files.find(
        (each) => each.location === file.location,
      )
    : file;
  const draw = () => (file.picture ? later("div", pictures(target, file)) : hunks(diff));
  const isSecret = file.looks_secret || isSecretName(file.path) || holdsSecret(diff);
  return [
    // That a picture has no diff goes without saying.
    file.notes
      ?.filter((each) => !(file.picture && each.includes("binary")))
      .map((each) => el("p.muted.small", said(each))),
    is_cut && el("p.muted.small", "Only the start is shown. `counterfoil diff` has all of it."),
    isSecret ? concealed(file.path, draw) : draw(),
  ];
}

function fileRow(target, file, memory, open) {
  const head = el(
    "summary.line",
    { id: `${file.action} ${file.location}` },
    el(
      "span.grow",
      file.moved_from && [said(file.moved_from), " → "],
      el("strong", said(file.path)),
      file.kind === "folder" && "/",
    ),
    file.uncertain && badge("uncertain"),
    lineCounts(file),
    badge(file.action),
  );
  const load = async () => [
    await fileChange(target, file),
    el("div.small", historyLink(file.location)),
  ];
  return el("li", fold(head, load, memory, { version: JSON.stringify(file), open }));
}

function tableRow(target, table, memory, open) {
  const head = el(
    "summary.line",
    { id: `table-${table.table}` },
    el("strong.grow", said(table.table)),
    el("span.muted", rowCounts(table)),
  );
  const load = (own) => changedRows({ target, table: table.table }, own);
  return el("li", fold(head, load, memory, { version: JSON.stringify(table), open }));
}

const otherRow = (each) =>
  el(
    "li.line",
    el(
      "span.grow",
      link(each.effect, each.summary),
      each.withheld && el("div.muted.small", said(each.withheld)),
    ),
    badge(each.state),
  );

export async function netChange(target, memory) {
  const paging = within(memory, "changes");
  const { all, first, hasMore } = await pagesOf("changes", { target }, paging);
  const { totals, undone, all_undone } = first;
  let room = OPEN_LINES;
  function file(each) {
    const lines = each.picture
      ? PICTURE
      : Math.max(each.diff.split("\n").length, each.diff.length / 120);
    const open = lines <= room && (each.picture || each.added + each.removed > 0);
    if (open) room -= lines;
    return fileRow(target, each, memory, Boolean(open));
  }
  const table = (each, at) => tableRow(target, each, memory, at < OPEN_TABLES);
  const group = (count, noun, about, name, rows) =>
    count > 0 &&
    section([counted(count, noun), " ", el("span.muted.small", about)], el(name, rows));
  return [
    all_undone &&
      el("p.banner.plain", "All of this has been undone. It is what the run had changed."),
    undone > 0 &&
      !all_undone &&
      el(
        "p.muted",
        `This leaves out ${counted(undone, "effect")} that ${undone === 1 ? "has" : "have"} been undone.`,
      ),
    totals.files + totals.tables + totals.others === 0 && el("p.empty", "It has no net change."),
    group(totals.files, "file", lineCounts(totals), "ul.timeline", all("files").map(file)),
    group(totals.tables, "table", rowCounts(totals), "ul.timeline", all("tables").map(table)),
    group(totals.others, "other effect", null, "ul.rows", all("others").map(otherRow)),
    hasMore && onePageMore("Show more changes", paging, redraw),
  ];
}
