// One run: its net change, or its timeline.

import { action, call, lacking, only, redraw } from "./api.js";
import { netChange } from "./changes.js";
import { badge, counted, el, facts, link, origin, prose, said, stretches, when } from "./dom.js";
import { effectDetail, LIVE } from "./effect.js";
import { failed, fold } from "./folds.js";
import { settling } from "./resolve.js";
import { tally } from "./runs.js";
import { reasonOf } from "./waits.js";

const TROUBLED = ["unknown", "mismatched"];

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
  return el("li", fold(head, load, memory, { version: each.state }));
}

/** A rollback that stopped short is finished by its own plan. Its run's undo would be a redo. */
function waysBack(run, { redoes, unfinished }, stands) {
  const button = (look, subject, label) =>
    el(`a.button.${look}`, { href: `#/rollback/${subject}` }, label);
  if (!unfinished) return stands && button("primary", run.run, redoes ? "Redo…" : "Roll back…");
  return [
    button("primary", unfinished.plan, `Finish the ${unfinished.redoes ? "redo" : "rollback"}…`),
    !run.rolls_back && button("plain", run.run, "Roll back all of it…"),
  ];
}

function timeline(run, memory) {
  const events = [...run.effects, ...run.checkpoints].sort((a, b) => (a.at > b.at) - (a.at < b.at));
  const draw = (each) => (each.checkpoint ? checkpointRow(each) : effectRow(each, memory));
  return [
    el(
      "h2",
      `${counted(run.effects.length, "effect")}`,
      el("span.muted.small", run.effects.length > 0 && ` · ${tally(run.totals)}`),
    ),
    stretches(el("ol.timeline"), events, draw, { noun: "step", memory }),
  ];
}

function views({ run, effects }, isTimeline) {
  const tab = (path, label, isShown) =>
    el("a", { href: `#/${path}`, ariaCurrent: isShown ? "page" : null }, label);
  return el(
    "nav.tabs",
    { ariaLabel: "Views of the run" },
    tab(run, "Net change", !isTimeline),
    tab(`timeline/${run}`, `Timeline (${effects.length.toLocaleString()})`, isTimeline),
  );
}

async function look(id) {
  const asked = await call("show", { id });
  const run = asked.checkpoint ? await call("show", { id: asked.run }) : asked;
  return { run, context: await call("context", { id: run.run }) };
}

export const timelinePage = (id, memory) => runPage(id, memory, true);

export async function runPage(id, memory, isTimeline = false) {
  const seen = await look(id);
  const { run, context } = seen;
  // The net change takes some work, so it is not fetched again for what other runs do.
  memory.frozen = async () => JSON.stringify(await look(id)) !== JSON.stringify(seen) && redraw();
  const stands = LIVE.some((state) => run.totals[state]);
  const problems = run.effects.filter((each) => TROUBLED.includes(each.state)).slice(0, 20);
  const pause =
    run.status === "active" &&
    only(
      "operator",
      action("Pause this run", () => call("pause", { paused: true, run: run.run }).then(redraw)),
    );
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
      waysBack(run, context, stands),
      (stands || context.unfinished) && lacking("operator", "Rolling back"),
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
    views(run, isTimeline),
    isTimeline ? timeline(run, memory) : await netChange(run.run, memory).catch(failed),
  ];
}
