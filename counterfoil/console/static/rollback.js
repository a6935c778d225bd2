// Choosing what to roll back. Each choice makes a new plan, and only a plan that was shown runs.

import { Refusal, action, call, tell, withProgress } from "./api.js";
import { counted, el, fill, link, said, section, stretches } from "./dom.js";
import { neighboursOf, residueOf, stepLine, totalsOf, versions } from "./plan.js";

const UNDOING = ["restore", "compensate", "cancel"];

class Choices {
  keep = new Set();
  force = new Set();
  conflicts = new Map();
  diffs = {};
  stretch = {};
  turn = 0;
  body = el("div");

  constructor(target) {
    this.target = target;
  }

  async replan() {
    const turn = ++this.turn;
    this.body.querySelector("#go")?.setAttribute("disabled", "");
    this.body.querySelector("#totals")?.replaceChildren("Checking…");
    const request = { target: this.target, keep: [...this.keep] };
    const plan = await call("plan", { ...request, force: [...this.force] });
    for (const each of plan.conflicts) this.conflicts.set(each.effect, each);
    // Afresh each time, so that the versions shown are those that this plan would overwrite.
    const force = [...this.conflicts.values()].filter(
      (each) => each.forceable && !this.keep.has(each.effect),
    );
    const diffs = force.length
      ? await call("compare", { ...request, force: force.map((each) => each.effect) })
      : {};
    if (turn !== this.turn) return;
    Object.assign(this.diffs, diffs);
    this.plan = plan;
    this.draw();
  }

  choose(effects, choice) {
    for (const effect of effects) {
      for (const name of ["keep", "force"]) this[name][name === choice ? "add" : "delete"](effect);
    }
    this.replan().catch((error) =>
      tell(error instanceof Refusal ? error.message : "No answer came.", "bad"),
    );
  }

  conflictCard(conflict) {
    const { effect, forceable } = conflict;
    const option = (choice, label) => {
      const state = {
        type: "radio",
        id: `${choice}-${effect}`,
        name: effect,
        checked: this[choice].has(effect),
      };
      return el(
        "label.choice",
        el("input", { ...state, onchange: () => this.choose([effect], choice) }),
        label,
      );
    };
    return el(
      "fieldset.conflict",
      el("legend", link(effect, this.plan.steps.find((step) => step.effect === effect)?.summary)),
      el("p", said(conflict.reason)),
      this.diffs[effect] && versions(this.diffs[effect]),
      option("keep", "Leave it as it is now"),
      forceable
        ? option("force", "Undo it anyway. The later work is overwritten, and saved first.")
        : el("p.muted.small", "This one cannot be forced."),
    );
  }

  stepRow(step) {
    const box = el("input", {
      type: "checkbox",
      id: `undo-${step.effect}`,
      checked: !this.keep.has(step.effect) && step.action !== "stays",
      disabled: step.action === "stays",
      onchange: () => this.choose([step.effect], box.checked ? null : "keep"),
    });
    return el("li.line", el("label.line.grow", box, stepLine(step)), link(step.effect, "diff"));
  }

  draw() {
    const { plan } = this;
    const [focused, conflicts] = [document.activeElement?.id, [...this.conflicts.values()]];
    const undoing = plan.steps.filter((step) => UNDOING.includes(step.action)).length;
    const everything = plan.steps
      .filter((step) => step.action !== "stays")
      .map((step) => step.effect);
    const go = action(`Roll back ${counted(undoing, "effect")}`, () => this.carryOut(), "primary");
    const open =
      plan.conflicts.length > 0 && `Decide ${counted(plan.conflicts.length, "conflict")} first. `;
    const all = (label, choice) =>
      el(
        "button",
        { type: "button", id: `all-${choice}`, onclick: () => this.choose(everything, choice) },
        label,
      );
    this.body.replaceChildren();
    fill(
      this.body,
      conflicts.length > 0 &&
        section(
          "Changed since the agent wrote it",
          stretches(el("div"), conflicts, (each) => this.conflictCard(each), {
            size: 20,
            noun: "conflict",
            memory: (this.stretch.conflicts ??= {}),
          }),
        ),
      el(
        "div.heading",
        el("h2", "Effects to undo, latest first"),
        el("div.actions", all("All", null), all("None", "keep")),
      ),
      stretches(el("ol.rows"), this.ordered(), (step) => this.stepRow(step), {
        noun: "effect",
        memory: this.stretch,
      }),
      residueOf(plan, "What would stay behind"),
      neighboursOf(plan),
      el(
        "div.actions.bar",
        Object.assign(go, { id: "go", disabled: Boolean(open) || !undoing }),
        el(
          "span.muted",
          { id: "totals", role: "status" },
          open,
          totalsOf(plan),
          ". Nothing has changed yet.",
        ),
      ),
    );
    if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
  }

  /** In the order of the first plan, so that a row does not move away when it is unticked. */
  ordered() {
    this.places ??= new Map(this.plan.steps.map((step, at) => [step.effect, at]));
    const place = (step) => this.places.get(step.effect) ?? -1;
    return [...this.plan.steps].sort((a, b) => place(a) - place(b));
  }

  async carryOut() {
    const { plan } = this.plan;
    try {
      await withProgress(plan, call("rollback", { plan }));
    } catch (error) {
      if (error instanceof Refusal) await this.replan();
      throw error;
    }
    location.hash = `#/${plan}`;
  }
}

export async function rollbackPage(target, memory) {
  memory.frozen = () => {};
  tell(
    [
      "Checking each effect against how things are now… ",
      el("progress", { ariaLabel: "Progress" }),
    ],
    "plain",
  );
  const choices = new Choices(target);
  await choices.replan().finally(tell);
  return [
    el("p.crumbs", "Rolling back ", link(choices.plan.target)),
    el("h1", "Roll back: ", said(choices.plan.goal)),
    choices.body,
  ];
}
