// The steps of a plan, by file and by part, each with a box that leaves it out.

import { call } from "./api.js";
import { badge, counted, el, link, said, stretches, within } from "./dom.js";
import { effectChange } from "./effect.js";
import { disclosure } from "./folds.js";
import { byResource, stepLine, tallyOf } from "./plan.js";

const NOT_TO_TICK = ["stays", "uncertain"];

export const tickable = (steps) =>
  steps.filter((step) => !NOT_TO_TICK.includes(step.action)).map((step) => step.effect);

function box(choices, id, steps) {
  const names = tickable(steps);
  const ticked = tickable(steps.filter((step) => step.action !== "keep")).length;
  return el("input", {
    type: "checkbox",
    id,
    checked: ticked > 0,
    indeterminate: ticked > 0 && (ticked < names.length || steps.some((step) => step.left)),
    disabled: names.length === 0,
    onchange: (event) => choices.tick(names, event.target.checked),
  });
}

/** A part can be ticked only while its effect is. */
function setPart(choices, input) {
  const isKept = choices.keep.has(input.value.split("#")[0]);
  const checked = !isKept && !choices.keep.has(input.value);
  return Object.assign(input, { checked, disabled: isKept });
}

/** The effect's diff and, if it has several files, rows or hunks, a box for each. */
async function inside(choices, effect, memory) {
  const [shown, { parts }] = await Promise.all([
    call("show", { id: effect }),
    call("parts", { effect }),
  ]);
  function row([at, name]) {
    const part = `${effect}#${at + 1}`;
    const onchange = (event) => choices.tick([part], event.target.checked);
    const input = el("input", { type: "checkbox", id: `undo-${part}`, value: part, onchange });
    return el("li", el("label.choice", setPart(choices, input), said(name)));
  }
  const list = el("ul.parts", { ariaLabel: "Parts to undo" });
  return [
    parts.length > 1 &&
      stretches(list, [...parts.entries()], row, { size: 50, noun: "part", memory }),
    shown.links.undoes && el("p.muted.small", "This is the change that would be taken back:"),
    effectChange(shown, memory),
    link(effect, "Open this effect"),
  ];
}

function stepRow(choices, step, memory) {
  const { effect } = step;
  const load = (own) => inside(choices, effect, own);
  const [button, panel] = disclosure(`diff-${effect}`, "diff", load, memory);
  // The panel outlives a plan, and "All" may have ticked its parts since.
  for (const each of panel.querySelectorAll(".parts input")) setPart(choices, each);
  const tick = box(choices, `undo-${effect}`, [step]);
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
  const actions = [...new Set(steps.map((step) => step.action))];
  const line = el(
    "label.line.grow",
    box(choices, `undo-all-${name}`, steps),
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
