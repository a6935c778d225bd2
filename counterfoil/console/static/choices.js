// A person's choices for a rollback. Each makes a new plan, and only a plan that was shown runs.

import { call, Refusal, tell } from "./api.js";
import { store, stored } from "./place.js";

export const UNDOING = ["restore", "compensate", "cancel"];

export class Choices {
  /** Effects, parts as `EFFECT#N`, and any paths that an earlier plan kept. */
  keep = new Set();
  /** The effects whose conflicts are settled in favour of the later work. */
  leave = new Set();
  /** By effect, the conflict that is overruled, with a digest of the later work that was shown. */
  force = new Map();
  /** The other fields of the request. */
  options = {};
  /** By effect, the diff that forcing it would apply, and a digest of all that this overwrites. */
  shown = new Map();
  turn = 0;
  onchecking = () => {};
  onplan = () => {};

  /** `subject` is the target, or an earlier plan for it. */
  constructor(subject, target) {
    this.name = `choices ${subject}`;
    this.target = target;
  }

  /** Takes up what was chosen earlier in this tab. Returns whether there was anything. */
  restore() {
    const saved = stored(this.name);
    if (!saved) return false;
    this.keep = new Set(saved.keep);
    this.leave = new Set(saved.leave);
    this.force = new Map(saved.force);
    this.options = saved.options;
    return true;
  }

  save() {
    const { keep, leave, force, options } = this;
    if (!store(this.name, { keep: [...keep], leave: [...leave], force: [...force], options }))
      tell("The browser has no room for these choices, so a reload would lose them.", "warn");
  }

  /** Starts from an earlier plan: what it left out stays left out. Nothing is forced unasked. */
  async follow(
    { keep, leave = [], only, since, other_runs, uncertain, current_definition },
    steps,
  ) {
    this.options = { only, since: since ?? undefined, other_runs, uncertain, current_definition };
    const kept = steps.filter((step) => step.action === "keep").map((step) => step.effect);
    // A path has to be passed on only if it kept a part. Effects can be ticked again one by one.
    this.keep = new Set([...kept, ...(steps.some((step) => step.left) ? keep : [])]);
    this.leave = new Set(leave);
    await this.replan();
    const known = new Set(steps.map((step) => step.effect));
    const newer = this.plan.steps.map((step) => step.effect).filter((each) => !known.has(each));
    for (const effect of newer) this.keep.add(effect);
    if (newer.length > 0) await this.replan();
  }

  /** The conflicts of the plan, and those that are not in it because they are overruled. */
  get conflicts() {
    const { conflicts, plan } = this.plan;
    return [
      ...conflicts.map((each) => ({ ...each, plan })),
      ...[...this.force.values()].map((each) => each.conflict),
    ];
  }

  get undecided() {
    return this.plan.conflicts.filter((each) => !each.settled);
  }

  /** `names` are effects or parts. */
  tick(names, ticked) {
    const whole = new Set(names);
    for (const name of this.keep) if (whole.has(name.split("#")[0])) this.keep.delete(name);
    for (const name of names) {
      if (ticked) this.keep.delete(name);
      else this.keep.add(name);
      if (!ticked) this.force.delete(name);
    }
    this.changed();
  }

  tickAll() {
    this.keep.clear();
    this.changed();
  }

  keepMine(conflicts) {
    for (const { effect } of conflicts) {
      this.force.delete(effect);
      this.leave.add(effect);
    }
    this.changed();
  }

  undoAnyway(conflict) {
    this.leave.delete(conflict.effect);
    this.force.set(conflict.effect, { conflict, digest: this.shown.get(conflict.effect)?.digest });
    this.changed();
  }

  toggle(option) {
    this.options[option] = !this.options[option];
    this.changed();
  }

  changed() {
    this.save();
    this.replan().catch((error) =>
      tell(error instanceof Refusal ? error.message : "No answer came.", "bad"),
    );
  }

  /** One plan at a time, however fast the choices come. The last one is drawn. */
  replan() {
    const turn = ++this.turn;
    this.onchecking();
    const work = () => turn === this.turn && this.check(turn);
    this.checking = Promise.resolve(this.checking).then(work, work);
    return this.checking;
  }

  async check(turn) {
    const force = [...this.force.keys()];
    const request = {
      ...this.options,
      target: this.target,
      keep: [...this.keep],
      leave: [...this.leave],
    };
    const plan = await call("plan", { ...request, force });
    const shown = await this.overwritten(plan, request, force);
    if (turn !== this.turn) return;
    // A conflict goes with its cause, as when the effect that was built on it is ticked again.
    for (const effect of force) if (!shown.has(effect)) this.force.delete(effect);
    const unseen = [...this.force].filter(([id, { digest }]) => shown.get(id).digest !== digest);
    for (const [effect] of unseen) this.force.delete(effect);
    if (unseen.length > 0) {
      tell("What would be overwritten has changed since you chose. Choose again.", "warn");
      return this.check(turn);
    }
    for (const { effect } of plan.conflicts) this.force.delete(effect);
    Object.assign(this, { plan, shown });
    this.save();
    this.onplan();
  }

  /** Returns the next value of `shown`. */
  async overwritten(plan, request, force) {
    const forceable = (settled) =>
      plan.conflicts
        .filter((each) => each.forceable && Boolean(each.settled) === settled)
        .map((each) => each.effect);
    const forcing = async (more) =>
      Object.entries(await call("compare", { ...request, force: [...force, ...more] }));
    const [open, left] = [forceable(false), forceable(true)];
    const planned = plan.steps
      .filter((step) => step.overwrites)
      .map((step) => [step.effect, { diff: step.diff, digest: step.overwrites }]);
    // One undo can change what the next overwrites, so those that are settled are compared apart.
    const ofLeft = left.length > 0 ? await forcing([...open, ...left]) : [];
    return new Map([
      ...ofLeft.filter(([effect]) => this.leave.has(effect)),
      ...(open.length > 0 ? await forcing(open) : planned),
    ]);
  }

  /** Once a plan has run, its yes to overwriting is spent. */
  spend() {
    this.force.clear();
    this.save();
  }
}
