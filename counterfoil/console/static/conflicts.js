// The conflicts of a plan, each with both versions and the choice between them.

import { heft } from "./diff.js";
import { counted, el, link, linked, section, stretches, within } from "./dom.js";
import { partsOf, versions } from "./plan.js";

/** By the choices of a page: the versions as they were drawn, with all that was unfolded in them. */
const drawn = new WeakMap();

function bothVersions(choices, effect) {
  const shown = choices.shown.get(effect);
  if (!shown?.diff) return null;
  if (!drawn.has(choices)) drawn.set(choices, new Map());
  const known = drawn.get(choices);
  if (known.get(effect)?.diff !== shown.diff)
    known.set(effect, { diff: shown.diff, view: versions(shown.diff) });
  return known.get(effect).view;
}

function card(choices, conflict, summary) {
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
    bothVersions(choices, effect),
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
  const draw = (each) => card(choices, each, steps.get(each.effect).summary);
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
