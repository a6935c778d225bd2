// The parts of a rollback plan, as a preview and a report show them.

import { heft, sideBySide } from "./diff.js";
import {
  badge,
  counted,
  el,
  link,
  linked,
  said,
  section,
  stretches,
  within,
  words,
} from "./dom.js";
import { disclosure } from "./folds.js";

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

export const versions = (diff) => sideBySide(diff, "As it is now", "After the undo");

export function totalsOf(result, names = PLANNED) {
  const parts = Object.entries(result.totals).filter(([name]) => name !== "residue");
  return (
    parts.map(([name, n]) => `${n.toLocaleString()} ${names[name] ?? words(name)}`).join(", ") ||
    "Nothing to undo"
  );
}

export function tallyOf(steps) {
  const totals = {};
  for (const { status, action } of steps)
    totals[status ?? action] = (totals[status ?? action] ?? 0) + 1;
  return totalsOf({ totals }, steps[0].status ? {} : PLANNED);
}

/** Gathers the steps that change the same thing. `resources` names that thing for each effect. */
export function byResource(steps, resources) {
  const groups = new Map();
  for (const step of steps) {
    const name = resources[step.effect];
    const key = name ? `of ${name}` : step.effect;
    if (!groups.has(key)) groups.set(key, { name, steps: [] });
    groups.get(key).steps.push(step);
  }
  return [...groups.values()];
}

/** The first files, hunks or rows out of `count`, each with the reason why it stays. */
export const partsOf = (parts, count) =>
  el(
    "ul.parts.small",
    parts.map(({ name, reason }) => el("li", el("code", said(name)), " ", said(reason))),
    count > parts.length && el("li.muted", `and ${(count - parts.length).toLocaleString()} more`),
  );

/** A step of a redo takes back an undo, and is called after the work that it puts back. */
export const summaryOf = (step) => step.summary.replace(/^Undo: /, "");

export function stepLine(step) {
  const quiet = step.detail === step.action || ["keep", "conflict"].includes(step.action);
  return [
    el(
      "span.grow",
      said(summaryOf(step)),
      " ",
      el("code.muted", said(step.command ?? step.tool)),
      !quiet && el("div.muted.small", step.detail),
      step.left && el("div.small", `Leaves ${counted(step.left_count, "part")} in place`),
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

function resourceRow({ name, steps }, memory) {
  if (steps.length === 1) return stepRow(steps[0]);
  const list = (own) => stretches(el("ol.rows"), steps, stepRow, { noun: "step", memory: own });
  const label = counted(steps.length, "change");
  const [button, panel] = disclosure(`changes-${name}`, label, list, memory, tallyOf(steps));
  const states = [...new Set(steps.map((step) => step.status ?? step.action))];
  const line = el(
    "div.line",
    el("span.grow", said(name)),
    states.map((each) => badge(each)),
    button,
  );
  return el("li", line, panel);
}

export function stepsOf(steps, resources, memory) {
  const rows = byResource(
    steps.map((step) => ({ ...step, diff: null })),
    resources,
  );
  return stretches(el("ol.rows"), rows, (each) => resourceRow(each, memory), {
    noun: "step",
    memory: within(memory, "steps"),
  });
}

function conflictsOf(plan) {
  const draw = (each) =>
    el(
      `div.banner.${each.settled ? "warn" : "bad"}`,
      "Conflict in ",
      link(each.effect),
      ": ",
      linked(each.reason),
      each.part_count > 1 && partsOf(each.parts, each.part_count),
    );
  return stretches(el("div"), plan.conflicts, draw, { size: 20, noun: "conflict" });
}

export function planBody(plan, context, memory) {
  const forced = plan.steps.filter((step) => "diff" in step);
  return [
    el("p.muted", totalsOf(plan), ". This plan has not been carried out."),
    context.overtaken &&
      el(
        "p.banner.warn",
        "Another rollback has worked on ",
        link(plan.run, "this run"),
        " since this plan was made, so it may be out of date.",
      ),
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
    conflictsOf(plan),
    stepsOf(plan.steps, context.resources, memory),
    residueOf(plan, "What would stay behind"),
    notCoveredOf(plan),
    neighboursOf(plan),
  ];
}
