// The conflicts of a plan, each with both versions and the choice between them.

import { heft, isOfRows } from "./diff.js";
import { counted, el, link, linked, section, stretches, within } from "./dom.js";
import { disclosure, later } from "./folds.js";
import { partsOf, summaryOf, versions } from "./plan.js";
import { changedRows } from "./rows.js";

/** By the choices of a page: the versions as they were drawn, with all that was unfolded in them. */
const drawn = new WeakMap();

/** The lines in which a diff of rows puts the later work into words. */
const LATER_ROWS = /^@@ later work that is overwritten\n(-.*\n)*/m;
const SAMPLED = /^@@ and [\d,]+ more in /m;

function comparison({ effect, plan, parts }, diff, memory) {
  if (!isOfRows(diff)) return el("div", versions(diff));
  // The list of parts has said that already.
  const rows = parts ? diff.replace(LATER_ROWS, "") : diff;
  if (!SAMPLED.test(diff)) return el("div", versions(rows));
  const all = later("div", changedRows({ target: effect, plan }, within(memory, effect)));
  const label = "A sample of what undoing it anyway would write";
  return el(
    "div",
    parts
      ? disclosure(`sample-${effect}`, label, () => versions(rows), memory, rows)
      : versions(rows),
    el("p.muted.small", "Every row that it changed, with those in conflict first:"),
    all,
  );
}

function bothVersions(choices, conflict, memory) {
  const { diff, digest } = choices.shown.get(conflict.effect) ?? {};
  if (!diff) return null;
  if (!drawn.has(choices)) drawn.set(choices, new Map());
  const known = drawn.get(choices);
  const last = known.get(conflict.effect);
  if (last?.digest !== digest || last.diff !== diff)
    known.set(conflict.effect, { diff, digest, view: comparison(conflict, diff, memory) });
  return known.get(conflict.effect).view;
}

function card(choices, conflict, summary, memory) {
  const { effect, forceable, divisible } = conflict;
  function option(choice, label, onchange) {
    const checked = choices[choice].has(effect);
    const state = { type: "radio", id: `${choice}-${effect}`, name: effect, checked, onchange };
    return el("label.choice", el("input", state), label);
  }
  const mine = divisible
    ? "Keep mine, and undo the rest of it"
    : "Keep mine: leave it as it is now";
  return el(
    "fieldset.conflict",
    el("legend", link(effect, summary)),
    el("p", linked(conflict.reason)),
    conflict.part_count > 1 && partsOf(conflict.parts, conflict.part_count),
    forceable &&
      conflict.changed_by.length === 0 &&
      el(
        "p.muted.small",
        "No recorded call explains this, so you or another program probably did it.",
      ),
    bothVersions(choices, conflict, memory),
    option("leave", forceable ? mine : "Leave it as it is now", () => choices.keepMine([conflict])),
    forceable
      ? option("force", "Undo it anyway. The later work is overwritten, and saved first.", () =>
          choices.undoAnyway(conflict),
        )
      : el("p.muted.small", "This one cannot be forced."),
  );
}

/** `steps` has the plan's steps by effect, in the order of the page. */
export function conflictsSection(choices, steps, memory) {
  const byEffect = new Map(choices.conflicts.map((each) => [each.effect, each]));
  const conflicts = [...steps.keys()].flatMap((effect) => byEffect.get(effect) ?? []);
  const { undecided } = choices;
  const all = { type: "button", id: "leave", onclick: () => choices.keepMine(undecided) };
  const draw = (each) => card(choices, each, summaryOf(steps.get(each.effect)), memory);
  return (
    conflicts.length > 0 &&
    section(
      `Changed since: ${counted(conflicts.length, "conflict")}`,
      undecided.length > 1 &&
        el("button", all, `Keep mine in all ${undecided.length.toLocaleString()}`),
      stretches(el("div"), conflicts, draw, {
        size: 100,
        noun: "conflict",
        memory: within(memory, "conflicts"),
        weight: (each) => 2 + heft(choices.shown.get(each.effect)?.diff),
      }),
    )
  );
}
