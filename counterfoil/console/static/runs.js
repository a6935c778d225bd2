// The list of runs, and one run as a timeline.

import { action, call, lacking, only, redraw } from "./api.js";
import {
  badge,
  counted,
  el,
  facts,
  link,
  origin,
  prose,
  said,
  stretches,
  when,
  words,
} from "./dom.js";
import { effectDetail, LIVE } from "./effect.js";
import { fold } from "./folds.js";
import { listPage } from "./list.js";
import { settling } from "./resolve.js";
import { reasonOf } from "./waits.js";

const TROUBLED = ["unknown", "mismatched"];

const tally = (totals) =>
  Object.entries(totals)
    .map(([state, n]) => `${n.toLocaleString()} ${words(state)}`)
    .join(", ") || "no effects";

const runRow = (run) =>
  el(
    "li",
    el(
      "div.grow",
      el("div.lead", link(run.run, run.goal)),
      el("div.muted", when(run.started_at), " · ", tally(run.totals), origin(run)),
    ),
    badge(run.status),
  );

export const runsPage = listPage({
  name: "runs",
  title: "Runs",
  statuses: "active paused needs_attention failed abandoned completed recovered partly_recovered",
  row: runRow,
  none: "No runs yet. One begins with an agent's first write.",
});

function checkpointRow(each) {
  const back = el("a.button", { href: `#/rollback/${each.checkpoint}` }, "Roll back to here…");
  return el(
    "li.checkpoint",
    el("div.line", when(each.at), el("strong.grow", "Checkpoint: ", said(each.label)), back),
    prose(each.notes),
  );
}

function effectRow(each, memory) {
  const head = el(
    "summary.line",
    { id: each.effect },
    when(each.at),
    el("span.grow", said(each.summary), " ", el("code.muted", said(each.command ?? each.tool))),
    badge(each.state),
  );
  const load = async (own) => [
    effectDetail(await call("show", { id: each.effect }), own),
    el(
      "div.actions",
      link(each.effect, "Open this effect"),
      each.state === "unknown" && settling(each),
    ),
  ];
  return el("li", fold(head, load, memory, each.state));
}

/** A rollback that stopped short is finished by its own plan. Its run's undo would be a redo. */
function waysBack(run, { redoes }, unfinished, stands) {
  const button = (subject, label) =>
    el("a.button.primary", { href: `#/rollback/${subject}` }, label);
  if (unfinished)
    return button(unfinished.plan, `Finish the ${unfinished.redoes ? "redo" : "rollback"}…`);
  return stands && button(run.run, redoes ? "Redo…" : "Roll back…");
}

export async function runPage(id, memory) {
  const asked = await call("show", { id });
  const run = asked.checkpoint ? await call("show", { id: asked.run }) : asked;
  const context = await call("context", { id: run.run });
  const unfinished = context.unfinished && {
    ...(await call("context", { id: context.unfinished })),
    plan: context.unfinished,
  };
  const events = [...run.effects, ...run.checkpoints].sort((a, b) => (a.at > b.at) - (a.at < b.at));
  const stands = LIVE.some((state) => run.totals[state]);
  const problems = run.effects.filter((each) => TROUBLED.includes(each.state)).slice(0, 20);
  const pause =
    run.status === "active" &&
    only(
      "operator",
      action("Pause this run", () => call("pause", { paused: true, run: run.run }).then(redraw)),
    );
  const draw = (each) => (each.checkpoint ? checkpointRow(each) : effectRow(each, memory));
  return [
    el(
      "p.crumbs",
      "Run ",
      el("code", run.run),
      " · ",
      when(run.started_at),
      " · ",
      said(run.caller),
      origin(run),
    ),
    el("h1", said(run.goal), " ", badge(run.status)),
    run.waiting.map((each) =>
      each.id === run.run
        ? el("p.banner.bad", reasonOf(each.waits))
        : el("p.banner.warn", link(each.id, each.summary), ". ", reasonOf(each.waits)),
    ),
    el(
      "div.actions",
      waysBack(run, context, unfinished, stands),
      (stands || unfinished) && lacking("operator", "Rolling back"),
      pause,
    ),
    facts({
      "Rolls back": run.rolls_back && link(run.rolls_back),
      Owner: run.owner && said(run.owner),
      Labels: Object.entries(run.labels).map(([name, value]) => [
        el("code", `${name}=${value}`),
        " ",
      ]),
      Notes: prose(run.notes),
      Summary: run.summary_given && prose(run.summary),
      "Not covered": run.not_covered?.map((each) => el("div", said(each))),
      Problems: problems.map((each) =>
        el("div", link(each.effect, each.summary), " ", badge(each.state)),
      ),
    }),
    el(
      "h2",
      `${counted(run.effects.length, "effect")}`,
      el("span.muted.small", run.effects.length > 0 && ` · ${tally(run.totals)}`),
    ),
    stretches(el("ol.timeline"), events, draw, { noun: "step", memory }),
  ];
}
