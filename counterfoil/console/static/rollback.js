// Choosing what to roll back. Each choice makes a new plan, and only a plan that was shown runs.

import { action, call, Refusal, tell, withProgress } from "./api.js";
import { heft } from "./diff.js";
import { counted, el, fill, link, origin, said, section, stretches, within } from "./dom.js";
import { neighboursOf, notCoveredOf, residueOf, stepLine, totalsOf, versions } from "./plan.js";

const UNDOING = ["restore", "compensate", "cancel"];
const NOT_TO_TICK = ["stays", "uncertain"];

const overwritten = (diff = "") => String(diff.match(/^-.*/gm));

/** The latest choices, so that a look at an effect's diff does not lose them. */
let latest = {};

class Choices {
  keep = new Set();
  force = new Set();
  redeclared = false;
  uncertain = false;
  conflicts = new Map();
  /** By effect, the versions that the person has been shown. */
  shown = new Map();
  stretch = {};
  turn = 0;
  body = el("div");

  constructor(target) {
    this.target = target;
  }

  /** One plan at a time, however fast the choices come. The last one is drawn. */
  replan() {
    const turn = ++this.turn;
    this.body.querySelector("#go")?.setAttribute("disabled", "");
    this.body.querySelector("#totals")?.replaceChildren("Checking…");
    const work = () => turn === this.turn && this.check(turn);
    this.checking = Promise.resolve(this.checking).then(work, work);
    return this.checking;
  }

  async check(turn) {
    const request = {
      target: this.target,
      keep: [...this.keep],
      current_definition: this.redeclared,
      uncertain: this.uncertain,
    };
    const force = [...this.force];
    const plan = await call("plan", { ...request, force });
    const open = plan.conflicts.filter((each) => each.forceable).map((each) => each.effect);
    const diffs = open.length
      ? await call("compare", { ...request, force: [...force, ...open] })
      : {};
    if (turn !== this.turn) return;
    const forced = plan.steps.filter((step) => "diff" in step);
    const unseen = forced.filter(
      (step) => overwritten(step.diff) !== overwritten(this.shown.get(step.effect)?.diff),
    );
    if (unseen.length > 0) {
      for (const step of unseen) this.force.delete(step.effect);
      tell("What would be overwritten has changed since you chose. Choose again.", "warn");
      return this.check(turn);
    }
    for (const step of forced) diffs[step.effect] = step.diff;
    this.take(plan, diffs);
  }

  take(plan, diffs) {
    for (const step of plan.steps) {
      // Its conflict has gone, as when the effect that was built on it is ticked again.
      if (UNDOING.includes(step.action) && !("diff" in step)) {
        this.conflicts.delete(step.effect);
        this.force.delete(step.effect);
      }
    }
    for (const each of plan.conflicts) this.conflicts.set(each.effect, each);
    for (const [effect, diff] of Object.entries(diffs)) {
      if (diff !== this.shown.get(effect)?.diff) this.shown.set(effect, { diff });
    }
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

  chooser(label, id, effects, choice) {
    return el("button", { type: "button", id, onclick: () => this.choose(effects, choice) }, label);
  }

  conflictsSection() {
    const open = this.plan.conflicts.map((each) => each.effect);
    return section(
      "Changed since the agent wrote it",
      open.length > 1 &&
        this.chooser(
          `Leave all ${open.length.toLocaleString()} as they are now`,
          "leave",
          open,
          "keep",
        ),
      stretches(el("div"), [...this.conflicts.values()], (each) => this.conflictCard(each), {
        size: 40,
        noun: "conflict",
        memory: within(this.stretch, "conflicts"),
        weight: (each) => 2 + heft(this.shown.get(each.effect)?.diff),
      }),
    );
  }

  /** The way out for a tool whose undo was declared wrongly, or not at all. */
  redeclaring() {
    const { steps, conflicts } = this.plan;
    const bears =
      steps.some((step) => ["compensate", "stays"].includes(step.action)) ||
      conflicts.some((each) => !each.forceable);
    const onchange = () => {
      this.redeclared = !this.redeclared;
      this.choose([]);
    };
    return (
      (bears || this.redeclared) &&
      el(
        "label.choice.muted.small",
        el("input", { type: "checkbox", id: "redeclared", checked: this.redeclared, onchange }),
        "Undo declared tools as they are declared now, and not as they were recorded",
      )
    );
  }

  /** Changes that may be a person's own are left, unless they ask for those too. */
  doubting() {
    const onchange = () => {
      this.uncertain = !this.uncertain;
      this.choose([]);
    };
    return (
      (this.plan.totals.uncertain > 0 || this.uncertain) &&
      el(
        "label.choice",
        el("input", { type: "checkbox", id: "uncertain", checked: this.uncertain, onchange }),
        "Also undo the uncertain changes, which may be someone else's work",
      )
    );
  }

  conflictCard(conflict) {
    const { effect, forceable } = conflict;
    const shown = this.shown.get(effect);
    if (shown?.diff) shown.drawn ??= versions(shown.diff);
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
      shown?.drawn,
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
      checked: !this.keep.has(step.effect) && !NOT_TO_TICK.includes(step.action),
      disabled: NOT_TO_TICK.includes(step.action),
      onchange: () => this.choose([step.effect], box.checked ? null : "keep"),
    });
    return el("li.line", el("label.line.grow", box, stepLine(step)), link(step.effect, "diff"));
  }

  draw() {
    const { plan } = this;
    const focused = document.activeElement?.id;
    const undoing = plan.steps.filter((step) => UNDOING.includes(step.action)).length;
    const everything = plan.steps
      .filter((step) => !NOT_TO_TICK.includes(step.action))
      .map((step) => step.effect);
    const go = action(`Roll back ${counted(undoing, "effect")}`, () => this.carryOut(), "primary");
    const open =
      plan.conflicts.length > 0 && `Decide ${counted(plan.conflicts.length, "conflict")} first. `;
    this.body.replaceChildren();
    fill(
      this.body,
      this.conflicts.size > 0 && this.conflictsSection(),
      el(
        "div.heading",
        el("h2", "Effects to undo, latest first"),
        el(
          "div.actions",
          this.chooser("All", "all", everything),
          this.chooser("None", "none", everything, "keep"),
        ),
      ),
      this.doubting(),
      stretches(el("ol.rows"), this.ordered(), (step) => this.stepRow(step), {
        noun: "effect",
        memory: this.stretch,
      }),
      residueOf(plan, "What would stay behind"),
      notCoveredOf(plan),
      neighboursOf(plan),
      this.redeclaring(),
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
    latest = {};
    location.hash = `#/${plan}`;
  }
}

/** From an earlier plan, start with its choices: what it left out stays left out. */
async function choicesFor(subject) {
  if (latest.subject === subject) return latest.choices.replan().then(() => latest.choices);
  const earlier = subject.startsWith("p_") && (await call("show", { id: subject }));
  const choices = new Choices(earlier ? earlier.target : subject);
  await choices.replan();
  if (!earlier) return choices;
  const wanted = new Set(
    earlier.steps.filter((step) => step.action !== "keep").map((step) => step.effect),
  );
  const spared = choices.plan.steps.filter((step) => !wanted.has(step.effect));
  choices.keep = new Set(spared.map((step) => step.effect));
  if (spared.length > 0) await choices.replan();
  return choices;
}

export async function rollbackPage(subject, memory) {
  memory.frozen = () => {};
  tell(
    [
      "Checking each effect against how things are now… ",
      el("progress", { ariaLabel: "Progress" }),
    ],
    "plain",
  );
  const choices = await choicesFor(subject).finally(tell);
  latest = { subject, choices };
  return [
    el("p.crumbs", "Rolling back ", link(choices.plan.target), origin(choices.plan)),
    el("h1", "Roll back: ", said(choices.plan.goal)),
    choices.body,
  ];
}
