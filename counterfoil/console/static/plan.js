// The parts of a rollback plan, and the report of carrying one out.

import { heft, sideBySide } from "./diff.js";
import { badge, el, link, said, section, stretches, words } from "./dom.js";

const PLANNED = {
  restore: "to restore",
  compensate: "to compensate",
  cancel: "to cancel",
  stays: "that cannot be undone",
  keep: "kept",
  uncertain: "left as uncertain",
  conflict: "in conflict",
  blocked: "blocked",
};
const ENDINGS = {
  recovered: ["good", "Everything that you chose has been undone."],
  partly_recovered: ["warn", "Part of it has been undone. The rest still stands."],
  needs_attention: ["bad", "It did not finish. Once the cause is gone, roll back again."],
  running: ["plain", "It is still running."],
};

export const versions = (diff) => sideBySide(diff, "As it is now", "After the undo");

export function totalsOf(result, names = PLANNED) {
  const parts = Object.entries(result.totals).filter(([name]) => name !== "residue");
  return (
    parts.map(([name, n]) => `${n.toLocaleString()} ${names[name] ?? words(name)}`).join(", ") ||
    "Nothing to undo"
  );
}

export function stepLine(step) {
  const quiet = step.detail === step.action || ["keep", "conflict"].includes(step.action);
  return [
    el(
      "span.grow",
      said(step.summary),
      " ",
      el("code.muted", said(step.command ?? step.tool)),
      !quiet && el("div.muted.small", step.detail),
    ),
    badge(step.status ?? step.action),
  ];
}

export function residueOf(result, title) {
  const line = (each) => el("li", said(each.detail), " ", link(each.effect));
  return (
    result.residue.length > 0 && section(title, stretches(el("ul.residue"), result.residue, line))
  );
}

export function notCoveredOf({ not_covered: notes = [] }) {
  const lines = notes.map((each) => el("li", said(each)));
  return notes.length > 0 && section("Not covered", el("ul.residue", lines));
}

export function neighboursOf(plan) {
  return plan.neighbouring_runs.map((run) =>
    el(
      "p.muted.small",
      "Not included, though by the same caller at about that time: ",
      link(run.run, run.goal),
    ),
  );
}

const stepRow = (step) =>
  el(
    "li",
    el("div.line", stepLine(step), link(step.effect, "diff")),
    step.diff && versions(step.diff),
  );

function stepsOf(result) {
  return [
    stretches(
      el("div"),
      result.conflicts ?? [],
      (each) => el("p.banner.bad", "Conflict in ", link(each.effect), ": ", said(each.reason)),
      { size: 20, noun: "conflict" },
    ),
    stretches(el("ol.rows"), result.steps, stepRow, {
      noun: "step",
      weight: (each) => 1 + 4 * heft(each.diff),
    }),
  ];
}

export function planBody(plan) {
  const forced = plan.steps.filter((step) => "diff" in step);
  return [
    el("p.muted", totalsOf(plan), ". Nothing has changed yet."),
    // Among thousands of steps, these would be far out of sight.
    forced.length > 0 &&
      section(
        "Later work that it overwrites",
        stretches(el("ol.rows"), forced, stepRow, {
          size: 50,
          noun: "step",
          weight: (each) => 1 + heft(each.diff),
        }),
      ),
    forced.length > 0 && el("h2", "Every step"),
    stepsOf({ ...plan, steps: plan.steps.map((step) => ({ ...step, diff: null })) }),
    residueOf(plan, "What would stay behind"),
    notCoveredOf(plan),
    neighboursOf(plan),
  ];
}

export function reportPage(report) {
  const [tone, text] = ENDINGS[report.status];
  const again =
    report.status === "needs_attention" &&
    el("a.button.primary", { href: `#/rollback/${report.plan}` }, "Roll back again…");
  return [
    el("p.crumbs", "Plan ", el("code", report.plan), " for ", link(report.target)),
    el("h1", "Rollback ", badge(report.status)),
    report.changed === false && report.status !== "needs_attention"
      ? el("p.banner.warn", report.next)
      : el(`p.banner.${tone}`, text, ` ${totalsOf(report, {})}.`),
    report.invariants?.map((each) => el("p.banner.bad", each)),
    residueOf(report, "What stays behind"),
    notCoveredOf(report),
    el(
      "div.actions",
      again,
      report.run && el("a.button", { href: `#/${report.run}` }, "See the rollback's own run"),
    ),
    stepsOf(report),
  ];
}
