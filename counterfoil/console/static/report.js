// How a rollback went, what stays, and what has become of it since.

import { badge, el, link, linked, said, section, stretches, within } from "./dom.js";
import { byResource, notCoveredOf, partsOf, stepsOf, summaryOf, totalsOf } from "./plan.js";

const WHY_IT_STAYS = {
  keep: "You chose to keep it.",
  uncertain: "It may be someone else's work.",
  blocked: "A change that stays was built on it.",
};

/** The steps that leave some of their work in place, apart from those that the residue names. */
const staying = (report) =>
  report.steps.filter(
    (step) => step.left || (step.status === "skipped" && step.action !== "stays"),
  );

function whatStays(report, { resources }, memory) {
  const conflicts = new Map(report.conflicts?.map((each) => [each.effect, each]));
  function reasonOf(step) {
    if (step.left) return partsOf(step.left, step.left_count);
    const conflict = conflicts.get(step.effect);
    return el("div.small", linked(conflict?.reason ?? WHY_IT_STAYS[step.action] ?? step.detail));
  }
  function row({ name, steps, detail, effect }) {
    if (!steps) return el("li", said(detail), " ", link(effect));
    if (steps.length === 1)
      return el("li", link(steps[0].effect, summaryOf(steps[0])), reasonOf(steps[0]));
    // Hundreds of edits of one file stay for a few reasons.
    const reasons = new Map(steps.map(reasonOf).map((each) => [each.textContent, each]));
    return el("li", said(name), `: ${steps.length.toLocaleString()} changes`, [
      ...reasons.values(),
    ]);
  }
  const rows = [...byResource(staying(report), resources), ...report.residue];
  return (
    rows.length > 0 &&
    section(
      "What stays behind",
      stretches(el("ul.residue"), rows, row, { memory: within(memory, "stays") }),
    )
  );
}

/** Returns the tone and the words. Only a rollback that leaves nothing of the work is green. */
function ending(report, { redoes }) {
  const done = redoes ? "redone" : "undone";
  const totals = ` ${totalsOf(report, redoes ? { undone: done } : {})}.`;
  if (report.status === "running") return ["plain", `It is still running.${totals}`];
  if (report.status === "needs_attention")
    return ["bad", `It did not finish. Once the cause is gone, you can finish it.${totals}`];
  if (report.changed === false) return ["warn", report.next];
  if (report.status === "partly_recovered")
    return ["warn", `Part of it has been ${done}. The rest still stands.${totals}`];
  const tone = staying(report).length > 0 ? "warn" : "good";
  return [tone, `Everything that you chose has been ${done}.${totals}`];
}

/** Once a rollback has been reversed, its outcome is history, and says nothing of how things are. */
const reversal = (report, { redoes, reversed_by }) => [
  el(
    "p.banner.plain",
    `This ${redoes ? "redo" : "rollback"} has been reversed since, wholly or in part, by `,
    link(reversed_by),
    ". See ",
    link(report.target, "how the work stands now"),
    ".",
  ),
  el("h2", "What it did at the time"),
];

export function reportPage(report, context, memory) {
  const noun = context.redoes ? "redo" : "rollback";
  const [tone, text] = ending(report, context);
  const state = context.redoes && report.status === "recovered" ? "done" : report.status;
  const button = (look, path, label) => el(`a.button.${look}`, { href: `#/${path}` }, label);
  const next =
    report.status === "needs_attention"
      ? button("primary", `rollback/${report.plan}`, `Finish the ${noun}…`)
      : report.can_redo &&
        button("plain", `rollback/${report.run}`, context.redoes ? "Roll back again…" : "Redo…");
  return [
    el("p.crumbs", "Plan ", el("code", report.plan), " for ", link(report.target, context.goal)),
    el(
      "h1",
      context.redoes ? "Redo " : "Rollback ",
      context.reversed_by ? badge("reversed") : badge(state, tone),
    ),
    context.reversed_by
      ? reversal(report, context)
      : [
          el(`p.banner.${tone}`, text),
          context.overtaken &&
            el(
              "p.banner.plain",
              "Another rollback has followed, so see ",
              link(report.target, "how the work stands now"),
              ".",
            ),
          report.invariants?.map((each) => el("p.banner.bad", each)),
          whatStays(report, context, memory),
          notCoveredOf(report),
          el(
            "div.actions",
            next,
            report.run && button("plain", report.run, `See the ${noun}'s own run`),
          ),
        ],
    stepsOf(report.steps, context.resources, memory),
  ];
}
