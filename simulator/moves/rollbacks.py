"""Planning rollbacks and carrying them out, forcing them, and redoing the work."""

from dataclasses import dataclass, replace

from simulator import answers, branching
from simulator.model import Rights
from simulator.moves import Moves, choices
from simulator.moves.choices import Scope
from simulator.promises import Broken


@dataclass
class Plan:
    id: str
    owner: str
    """The agent of the project that it is about."""
    rights: Rights
    must_undo: tuple = ()


class Rollbacks(Moves):
    def __init__(self, schedule):
        super().__init__(schedule)
        self._plans, self._undone, self.half_redone = [], [], []

    def _members(self, run):
        return tuple(write for write in self.model.writes if write.run == run)

    def _targets(self):
        """Each with its run, the writes that rolling it back may undo, and those that it has to."""
        for run in self.schedule.runs:
            yield from [(run, run, Scope(self._members(run), self._members(run)))] * 3
        for checkpoint, run, at in self.schedule.agent.checkpoints:
            may = tuple(write for write in self._members(run) if write.last_try >= at)
            must = tuple(write for write in may if write.first_try >= at)
            yield from [(checkpoint, run, Scope(may, must))] * 2
        for draft in self.schedule.agent.drafts:
            yield draft.id, draft.run, Scope(tuple(draft.steps), tuple(draft.steps))
        for effect, write in self.schedule.effects().items():
            yield effect, write.run, Scope((write,), (write,))

    def someone_rolls_back(self):
        target, run, scope = self.random.choice(list(self._targets()))
        owner, is_today = self.schedule.runs[run], not self.stage.is_before_upgrade
        if is_today and self.random.random() < (0.55 if any(w.split for w in scope.must) else 0.2):
            effects, root = self.schedule.effects(), self.stage.world.root
            scope = choices.narrowed(self.random, scope, effects, root)
        who, given = self.random.choice((owner, "person")), dict(scope.choices)
        if who == "person" and self.setting.has_commands and is_today:
            given["uncertain"] = True
        else:
            scope = scope.without(lambda write: write.is_uncertain)
        answer = self.ask(who, "plan", target=target, partial=self.random.random() < 0.5, **given)
        if "error" in answer:
            return
        plan = self._planned(answer, owner, scope)
        forceable = [each["effect"] for each in answer["conflicts"] if each["forceable"]]
        if self.stage.call:
            self.carry_out(who, plan)
            return
        if not is_today and self.random.random() < 0.5:
            return
        if forceable and is_today and self.random.random() < 0.3:
            self._force_and_redo(forceable[0], owner)
        elif self.random.random() < 0.15:
            self.random.choice((self.schedule.colleague_acts, self.schedule.agent.writes))()
        report = self._carry_out_and_maybe_redo(who, plan)
        if scope.label and report.get("changed"):
            self.stage.reached[f"chosen: {scope.label}"] += 1

    def _planned(self, answer, owner, scope):
        for write in scope.may:
            write.targeted = True
        self._plans.append(Plan(answer["plan"], owner, scope.rights, scope.must))
        return self._plans[-1]

    def someone_undoes_last(self):
        """An agent means its own project, and a person that of the folder that they are in."""
        owner = self.random.choice([*self.schedule.runs.values()])
        who, world = self.random.choice((owner, "person")), self.stage.world
        folder = {"folder": str(world.annex if owner == "neighbour" else world.root)}
        answer = self.ask(who, "plan", target="last", **folder if who == "person" else {})
        if "error" in answer:
            return
        # A prompt whose command could not be watched is a run too, and has nothing to undo.
        if self.schedule.runs.get(run := answer["run"], "agent") != owner:
            raise Broken(2, f"`last` in the project of the {owner} is {run}, which is another's.")
        made = [write for write in self.schedule.effects().values() if write.who == owner]
        since = max((number for number, write in enumerate(made) if write.landed), default=0)
        if who == "person" and run in {w.run for w in made} - {w.run for w in made[since:]}:
            raise Broken(2, f"`last` is {run}, and another run has changed something since.")
        scope = Scope(self._members(run), self._members(run)).without(lambda w: w.is_uncertain)
        if self.carry_out(who, self._planned(answer, owner, scope)).get("changed"):
            self.stage.reached[f"last: by the {who}"] += 1

    def someone_goes_on(self):
        if self._plans:
            plan = self.pick(self._plans)
            who = self.random.choice((plan.owner, "person"))
            self.carry_out(who, plan, self.schedule.fault(20), repeat=True)

    def carry_out(self, who, plan, fault=None, *, repeat=False):
        model, before, claims = self.model, self.model.cells, self.stage.claims
        standing = [write for write in plan.must_undo if not write.taken_back]
        hidden = model.hidden_by(standing)
        if was_undone := [write for write in hidden if write.taken_back]:
            self.stage.reached["rollback of what hid undone work"] += 1
        rights = replace(plan.rights, compensate=who == "person" or plan.rights.compensate)
        report = self.ask(who, "rollback", rights, fault, plan=plan.id)
        if report.get("status") == "awaiting_approval":
            self.schedule.person.waiting[plan.id] = plan
            if self.random.random() < 0.3:
                self.ask(plan.owner, "rollback", plan.rights, plan=plan.id)
        if report.get("can_redo") and not rights.redo:
            self._undone.append((report["run"], rights.undo))
        if report["struck"] and fault[0] == "other process":
            return report
        if report.get("error") in ("conflict", "stale") and model.cells != before:
            raise Broken(2, "a plan that was refused has changed something.")
        # A finished plan's report tells what it did then, whatever has been redone since.
        if report.get("status") in ("recovered", "partly_recovered") and not repeat:
            standing += (write for write in hidden if write.taken_back or write in was_undone)
            self._check_report(report, standing, rights)
            if all(claim.run != report["run"] for claim in claims):
                report["was_whole"] = True
                branching.check_files_followed(before, model.cells, (*rights.undo, *rights.redo))
        return report

    def _check_report(self, report, standing, rights):
        if report["status"] == "recovered":
            answers.check_recovered(self.model, standing, rights.spared, report)
        effects = self.schedule.effects()
        for step in report["steps"]:
            if step["status"] == "partly_undone" and (write := effects.get(step["effect"])):
                answers.check_partly_undone(self.model, write, rights.undo, step)
                self.stage.reached[f"partly undone: by {write.split or 'hunk'}"] += 1

    def _carry_out_and_maybe_redo(self, who, plan):
        """A redo that comes straight after a rollback has to bring back exactly what was there."""
        before, fault = self.model.cells, self.schedule.fault(20)
        report = self.carry_out(who, plan, fault)
        is_plain = report.get("was_whole") and not fault and "compensated" not in report["totals"]
        if is_plain and report.get("can_redo") and self.random.random() < 0.25:
            redo = self.person_redoes(with_faults=False)
            if redo.get("status") == "recovered":
                self.stage.reached["undone and redone"] += 1
                if lost := before.items() ^ self.model.cells.items():
                    raise Broken(4, f"an undo and its redo have changed {sorted(lost, key=str)}.")
        return report

    def _force_and_redo(self, effect, owner):
        """Only a person can overwrite later work, and a redo brings all of it back."""
        plan = self.ask(owner, "plan", target=effect, force=[effect])
        write = self.schedule.effects()[effect]
        unforced = self.ask(owner, "rollback", Rights(undo=(write,)), plan=plan["plan"])
        # Without the rest of its plan, it may have had nothing to overwrite.
        if unforced.get("status") != "awaiting_approval":
            return
        before = self.model.cells
        with self.stage.unjudged():
            forced = self.ask("person", "approve", id=plan["plan"])
            if forced.get("status") == "recovered":
                redo = self.ask("person", "plan", target=forced["run"])
                self.ask("person", "rollback", plan=redo["plan"])
                self.stage.reached["forced and redone"] += 1
        if lost := before.items() ^ self.stage.world.cells().items():
            raise Broken(1, f"after forcing {effect} and a redo, {sorted(lost, key=str)} differ.")

    def person_redoes(self, *, with_faults=True):
        if not self._undone:
            return None
        undone = self._undone.pop()
        report = self.redo(*undone, self.schedule.fault(20) if with_faults else None)
        if report.get("status") != "recovered":
            self.half_redone.append(undone)
        return report

    def redo(self, run, members, fault=None):
        # Finishing an interrupted rollback continues its run, whatever the new plan left out or
        # took in, and even after a part of it has been redone.
        runs = {write.run for write in members}
        rights = Rights(redo=tuple(w for w in self.model.writes if w.targeted and w.run in runs))
        plan = self.ask("person", "plan", target=run, partial=True)
        return self.carry_out("person", Plan(plan["plan"], "person", rights), fault)
