// The parts of a rollback plan, and the report of carrying one out.

import { sideBySide } from "./diff.js";
import { badge, el, link, said, section, stretches, words } from "./dom.js";

const PLANNED = {
  restore: "to restore",
  compensate: "to compensate",
  cancel: "to cancel",
  stays: "that cannot be undone",
  keep: "kept",
  conflict: "in conflict",
  blocked: "blocked",
};
const ENDINGS = {
  recovered: ["good", "Everything that you chose has been taken back."],
  partly_recovered: ["warn", "Part of it has been taken back. The rest still stands."],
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
  const quiet = [step.action, "kept, as asked"].includes(step.detail) || step.action === "conflict";
  return [
    el(
      "span.grow",
      said(step.summary),
      " ",
      el("code.muted", step.tool),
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

export function neighboursOf(plan) {
  return plan.neighbouring_runs.map((run) =>
    el(
      "p.muted.small",
      "Not included, though by the same caller at about that time: ",
      link(run.run, run.goal),
    ),
  );
}

function stepsOf(result) {
  const step = (each) =>
    el(
      "li",
      el("div.line", stepLine(each), link(each.effect, "diff")),
      each.diff && versions(each.diff),
    );
  return [
    result.conflicts?.map((each) =>
      el("p.banner.bad", "Conflict in ", link(each.effect), ": ", said(each.reason)),
    ),
    stretches(el("ol.rows"), result.steps, step, { noun: "step" }),
  ];
}

export function planBody(plan) {
  return [
    el("p.muted", totalsOf(plan), ". Nothing has changed yet."),
    stepsOf(plan),
    residueOf(plan, "What would stay behind"),
    neighboursOf(plan),
  ];
}

export function reportPage(report) {
  const [tone, text] = ENDINGS[report.status];
  const again =
    report.status === "needs_attention" &&
    el("a.button.primary", { href: `#/rollback/${report.target}` }, "Roll back again…");
  return [
    el("p.crumbs", "Plan ", el("code", report.plan), " for ", link(report.target)),
    el("h1", "Rollback ", badge(report.status)),
    el(`p.banner.${tone}`, text, ` ${totalsOf(report, {})}.`),
    report.invariants?.map((each) => el("p.banner.bad", each)),
    residueOf(report, "What stays behind"),
    el(
      "div.actions",
      again,
      report.run && el("a.button", { href: `#/${report.run}` }, "See the rollback's own run"),
    ),
    stepsOf(report),
  ];
}
