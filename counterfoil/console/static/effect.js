// One effect: its receipt, its diff and its links, and what a person can do about it.

import { call, lacking, only, redraw } from "./api.js";
import { fileChange, historyLink } from "./changes.js";
import { isOfFiles, isOfRows, unified } from "./diff.js";
import { badge, el, facts, link, said, when, words } from "./dom.js";
import { disclosure, later } from "./folds.js";
import { mail } from "./mail.js";
import { acknowledging, completing, resolving, settling } from "./resolve.js";
import { changedRows } from "./rows.js";
import { scheduling } from "./scheduled.js";
import { concealed, holdsSecret, isSecretName } from "./secrets.js";
import { waitBanner } from "./waits.js";

export const LIVE = ["applied", "mismatched", "unknown", "scheduled"];
const PICTURE = /\.(png|jpe?g|gif|webp|avif|bmp|ico)\b/i;
const MOST_PICTURES = 10;
const LINKS = {
  draft: "Part of",
  undoes: "Undoes",
  undone_by: "Undone by",
  depends_on: "Depends on",
  dependents: "Needed by",
  follows: "Built on",
  followed_by: "Followed by",
};

const json = (value) =>
  value != null && el("code", typeof value === "string" ? value : JSON.stringify(value));

/** What an effect changed. */
export function effectChange({ effect, message, diff, withheld }, memory) {
  if (message) return mail(message, effect);
  if (!diff) return withheld && el("p.muted", withheld);
  if (isOfRows(diff)) return later("div", statementAndRows(effect, diff, memory));
  return [unified(diff), PICTURE.test(diff) && later("div", picturesOf(effect))];
}

/** The diff has only a few of the rows, so the table takes their place. */
async function statementAndRows(target, diff, memory) {
  const rows = await changedRows({ target }, memory);
  return rows ? [unified(diff.slice(0, diff.search(/^@@ /m))), rows] : unified(diff);
}

async function picturesOf(target) {
  const { files } = await call("changes", { target });
  const shown = files.filter((file) => file.picture).slice(0, MOST_PICTURES);
  const named = async (file) => [el("strong", said(file.path)), await fileChange(target, file)];
  return Promise.all(shown.map(named));
}

/** The tool's arguments and result. For a file they only repeat the diff, so they are folded. */
function callOf(shown, memory) {
  const given = {
    Arguments: !shown.message && shown.intent.arguments,
    Result: shown.receipt?.result,
  };
  if (!given.Arguments && given.Result == null) return null;
  const draw = () =>
    facts({ Arguments: json(given.Arguments || null), Result: json(given.Result) });
  const isSecret = shown.intent.resources.some(isSecretName) || holdsSecret(JSON.stringify(given));
  const guarded = () => (isSecret ? concealed(null, draw) : draw());
  if (!isOfFiles(shown.diff ?? "")) return guarded();
  return disclosure(`call-${shown.effect}`, "Arguments and result", guarded, memory);
}

/** `more` are facts to list ahead of the usual ones. */
export function effectDetail(shown, memory, more = {}) {
  const links = Object.entries(LINKS).map(([name, label]) => [
    label,
    [shown.links[name] ?? []].flat().map((id) => [link(id), " "]),
  ]);
  return [
    effectChange(shown, memory),
    facts({
      ...more,
      Class: badge(shown.class),
      Target: said(shown.intent.target),
      "History of":
        isOfFiles(shown.diff ?? "") &&
        shown.intent.resources
          .slice(0, 20)
          .map((key) => [historyLink(key, said(key.split("/").pop())), " "]),
      Receipt: shown.receipt && said(shown.receipt.evidence),
      Residue: shown.receipt?.residue.map((each) => el("div", each)),
      ...Object.fromEntries(links),
    }),
    callOf(shown, memory),
  ];
}

export async function effectPage(id, memory) {
  const [shown, context] = await Promise.all([call("show", { id }), call("context", { id })]);
  // Redrawn only when it has moved on, so that a long diff keeps its place.
  const standing = (each) => JSON.stringify([each.state, each.waits, each.inquiry]);
  memory.frozen = async () => standing(await call("show", { id })) !== standing(shown) && redraw();
  const actions = {
    unknown: settling(shown),
    scheduled: shown.due_at && scheduling(shown),
    mismatched: only("operator", resolving(shown, ["applied", "fixed"])),
    applied: !shown.links.undoes && only("operator", resolving(shown, ["fixed"])),
  };
  // Nothing undoes a message that has gone, and a scheduled effect has its own button.
  const undo = LIVE.includes(shown.state) &&
    !shown.message &&
    shown.state !== "scheduled" && [
      el(
        "a.button",
        { href: `#/rollback/${shown.effect}` },
        context.redoes ? "Redo this…" : "Undo this…",
      ),
      shown.state !== "unknown" && lacking("operator", "Undoing it"),
    ];
  const cancel =
    shown.state === "scheduled" &&
    el("a.button.unless-approver", { href: `#/rollback/${shown.effect}` }, "Roll it back…");
  return [
    el("p.crumbs", "Effect ", el("code", shown.effect), " in ", link(shown.run)),
    el("h1", said(shown.summary), " ", badge(shown.state)),
    waitBanner(shown.waits),
    completing(shown),
    el("div.actions", undo, cancel, actions[shown.state], acknowledging(shown)),
    effectDetail(shown, memory, {
      Tool: el("code", shown.tool),
      "Due at": shown.due_at && when(shown.due_at),
      Project: shown.project && said(shown.project),
      By: said([shown.intent.caller, shown.intent.client].filter(Boolean).join(", through ")),
      History: shown.history.map((each) => el("div", when(each.at), " ", words(each.event))),
    }),
  ];
}
