// The page on which a person chooses what to roll back, or what to redo.

import { action, call, Refusal, tell, withProgress } from "./api.js";
import { Choices, UNDOING } from "./choices.js";
import { conflictsSection } from "./conflicts.js";
import { counted, el, link, origin, said } from "./dom.js";
import { rebuild } from "./focus.js";
import { neighboursOf, notCoveredOf, residueOf, totalsOf } from "./plan.js";
import { tickable, ticks } from "./ticks.js";

const option = (choices, name, label, look = "") =>
  el(
    `label.choice${look}`,
    el("input", {
      type: "checkbox",
      id: name,
      checked: Boolean(choices.options[name]),
      onchange: () => choices.toggle(name),
    }),
    label,
  );

/** Changes that may be a person's own are left, unless they ask for those too. */
const doubting = (choices) =>
  (choices.plan.totals.uncertain > 0 || choices.options.uncertain) &&
  option(choices, "uncertain", "Also undo the uncertain changes, which may be someone else's work");

/** The way out for a tool whose undo was declared wrongly, or not at all. */
function redeclaring(choices) {
  const { steps, conflicts } = choices.plan;
  const bears =
    steps.some((step) => ["compensate", "stays"].includes(step.action)) ||
    conflicts.some((each) => !each.forceable);
  const label = "Undo declared tools as they are declared now, and not as they were recorded";
  return (
    (bears || choices.options.current_definition) &&
    option(choices, "current_definition", label, ".muted.small")
  );
}

async function carryOut(choices) {
  const { plan } = choices.plan;
  try {
    await withProgress(plan, call("rollback", { plan }));
  } catch (error) {
    if (error instanceof Refusal) await choices.replan();
    throw error;
  }
  choices.spend();
  location.hash = `#/${plan}`;
}

/** What has become of the target so far. */
function standing({ steps, taken_back }, context) {
  const done = context.redoes ? "redone" : "undone";
  if (context.running) return "It is being rolled back elsewhere.";
  if (taken_back && !steps.length) return `All of it has been ${done} already.`;
  if (taken_back) return `${counted(taken_back, "effect")} ${done} earlier.`;
  return context.attempted ? "This goes on from an earlier rollback." : "Nothing has changed yet.";
}

function bar(choices, context) {
  const { plan, undecided } = choices;
  const undoing = plan.steps.filter((step) => UNDOING.includes(step.action)).length;
  const label = `${context.redoes ? "Redo" : "Roll back"} ${counted(undoing, "effect")}`;
  const go = action(label, () => carryOut(choices), "primary");
  const open = undecided.length > 0 && `Decide ${counted(undecided.length, "conflict")} first. `;
  const totals = plan.steps.length > 0 && `${totalsOf(plan)}. `;
  return el(
    "div.actions.bar",
    Object.assign(go, { id: "go", disabled: Boolean(open) || !undoing || context.running }),
    el("span.muted", { id: "totals", role: "status" }, open, totals, standing(plan, context)),
  );
}

function bodyOf(choices, context, places, memory) {
  const { plan } = choices;
  if (plan.steps.length === 0) {
    const text = plan.taken_back ? standing(plan, context) : "There is nothing to undo.";
    const run = link(plan.run, "See the run");
    return [el("p.empty", { role: "status" }, text, " ", run, "."), notCoveredOf(plan)];
  }
  // In the ledger's order, and not the plan's, so that a row does not move away when it is unticked.
  const place = (step) => places.get(step.effect) ?? -1;
  const steps = [...plan.steps].sort((a, b) => place(a) - place(b));
  const button = (id, label, onclick) => el("button", { type: "button", id, onclick }, label);
  return [
    conflictsSection(choices, new Map(steps.map((step) => [step.effect, step])), memory),
    el(
      "div.heading",
      el("h2", `What to ${context.redoes ? "redo" : "undo"}, latest first`),
      el(
        "div.actions",
        button("all", "All", () => choices.tickAll()),
        button("none", "None", () => choices.tick(tickable(steps), false)),
      ),
    ),
    doubting(choices),
    ticks(choices, steps, context.resources, memory),
    residueOf(plan, "What would stay behind"),
    notCoveredOf(plan),
    neighboursOf(plan),
    redeclaring(choices),
    bar(choices, context),
  ];
}

async function choicesFor(subject, context) {
  const choices = new Choices(subject, context.target);
  if (choices.restore()) {
    try {
      await choices.replan();
      return choices;
    } catch (error) {
      if (error.code !== "not_found") throw error;
      tell("Your earlier choices no longer apply. Choose again.", "warn");
    }
  }
  const fresh = new Choices(subject, context.target);
  if (context.request)
    await fresh.follow(context.request, (await call("show", { id: subject })).steps);
  else await fresh.replan();
  return fresh;
}

export async function rollbackPage(subject, memory) {
  memory.frozen = () => {};
  const progress = el("progress", { ariaLabel: "Progress" });
  const checking = ["Checking each effect against how things are now… ", progress];
  tell(checking, "plain");
  let context;
  let choices;
  try {
    context = await call("context", { id: subject, with_resources: true });
    choices = await choicesFor(subject, context);
  } finally {
    if (progress.isConnected) tell();
  }
  const body = el("div");
  choices.onchecking = () => {
    body.querySelector("#go")?.setAttribute("disabled", "");
    body.querySelector("#totals")?.replaceChildren("Checking…");
  };
  choices.onplan = () => {
    const places = new Map(Object.keys(context.resources).map((effect, at) => [effect, at]));
    rebuild(body, () => bodyOf(choices, context, places, memory));
  };
  choices.onplan();
  // Planning writes to the ledger too, so only a change to the target leads to another plan.
  memory.frozen = async () => {
    if ((await call("context", { id: subject })).version === context.version) return;
    context = await call("context", { id: subject, with_resources: true });
    choices.changed();
  };
  const verb = context.redoes ? "Redo" : "Roll back";
  return [
    el(
      "p.crumbs",
      context.redoes ? "Reversing " : "Rolling back ",
      link(context.target),
      origin(choices.plan),
    ),
    el("h1", `${verb}: `, said(context.goal)),
    body,
  ];
}
