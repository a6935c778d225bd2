// The steps of a plan, by file and by part, each with a box that leaves it out.

import { call } from "./api.js";
import { badge, counted, el, link, said, stretches, within } from "./dom.js";
import { effectChange } from "./effect.js";
import { disclosure } from "./folds.js";
import { byResource, stepLine, tallyOf } from "./plan.js";

const NOT_TO_TICK = ["stays", "uncertain"];

export const tickable = (steps) =>
  steps.filter((step) => !NOT_TO_TICK.includes(step.action)).map((step) => step.effect);

function box(choices, id, names, isPartial = false) {
  const ticked = names.filter((name) => !choices.keep.has(name)).length;
  return el("input", {
    type: "checkbox",
    id,
    checked: ticked > 0,
    indeterminate: ticked > 0 && (ticked < names.length || isPartial),
    disabled: names.length === 0,
    onchange: (event) => choices.tick(names, event.target.checked),
  });
}

/** The effect's diff and, if it has several files, rows or hunks, a box for each. */
async function inside(choices, effect, memory) {
  const [shown, { parts }] = await Promise.all([
    call("show", { id: effect }),
    call("parts", { effect }),
  ]);
  function row([at, name]) {
    const part = `${effect}#${at + 1}`;
    return el("li", el("label.choice", box(choices, `undo-${part}`, [part]), said(name)));
  }
  const list = el("ul.parts", { ariaLabel: "Parts to undo" });
  return [
    parts.length > 1 &&
      stretches(list, [...parts.entries()], row, { size: 50, noun: "part", memory }),
    effectChange(shown, memory),
    link(effect, "Open this effect"),
  ];
}

function stepRow(choices, step, memory) {
  const { effect } = step;
  const load = (own) => inside(choices, effect, own);
  const [button, panel] = disclosure(`diff-${effect}`, "diff", load, memory);
  // The panel outlives a plan, and "All" may have ticked its parts since.
  for (const each of panel.querySelectorAll(".parts input"))
    each.checked = !choices.keep.has(each.id.replace("undo-", ""));
  const tick = box(choices, `undo-${effect}`, tickable([step]), Boolean(step.left));
  return el("li", el("div.line", el("label.line.grow", tick, stepLine(step)), button), panel);
}

function resourceRow(choices, { name, steps }, memory) {
  const own = within(within(memory, "resources"), `of ${name}`);
  const list = () =>
    stretches(el("ol.rows"), steps, (step) => stepRow(choices, step, memory), {
      size: 50,
      noun: "effect",
      memory: own,
    });
  const label = counted(steps.length, "change");
  const [button, panel] = disclosure(`changes-${name}`, label, list, memory, choices.plan.plan);
  const isPartial = steps.some((step) => step.left);
  const actions = [...new Set(steps.map((step) => step.action))];
  const line = el(
    "label.line.grow",
    box(choices, `undo-all-${name}`, tickable(steps), isPartial),
    el("span.grow", said(name), actions.length > 1 && el("div.muted.small", tallyOf(steps))),
    actions.map((each) => badge(each)),
  );
  return el("li", el("div.line", line, button), panel);
}

/** `resources` names, by effect, the one thing that it changed. */
export function ticks(choices, steps, resources, memory) {
  const row = (each) =>
    each.steps.length > 1
      ? resourceRow(choices, each, memory)
      : stepRow(choices, each.steps[0], memory);
  return stretches(el("ol.rows"), byResource(steps, resources), row, { memory });
}
