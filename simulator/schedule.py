"""One schedule: some backends, rules and faults, then random moves, then a clean-up."""

from dataclasses import dataclass, field
from itertools import count
from random import Random

from simulator import colleague, writes
from simulator.claims import IN_DOUBT, NEVER_HAPPENED
from simulator.commands import Commands
from simulator.model import Broken, Rights
from simulator.setting import Setting
from simulator.stage import LOCAL_FAULTS, Stage


@dataclass
class Draft:
    id: str
    run: str
    steps: list = field(default_factory=list)


@dataclass
class Plan:
    id: str
    rights: Rights
    must_undo: tuple = ()


class Schedule:
    def __init__(self, seed, folder, sabotage):
        self.random = Random(seed)
        self.setting = setting = Setting(self.random)
        self.stage = Stage(folder, seed, sabotage, with_git="git" in setting.backends)
        # Without ETags, nothing can stop a late request from overwriting a later edit.
        self.stage.provider.has_etags = seed % 2 == 1 or "late request" in setting.faults
        self.stage.meanwhile = self.colleague_acts
        self.stage.configure(setting.configuration(self.stage.world))
        self.model, self.ask = self.stage.model, self.stage.ask
        self.runs, self.open_runs, self.checkpoints = [], [], []
        self.drafts, self.direct, self.plans, self.undone = [], [], [], []
        self.half_redone = []
        self.waiting = {}
        """By id, the rights that a person's yes would give."""
        self.numbers = count(1)
        self._commands = Commands(self) if "files" in setting.backends and seed % 3 == 2 else None
        self._oldest_first = seed % 4 >= 2

    def play(self):
        moves = {
            self.agent_writes: 8,
            self.agent_repeats: 3,
            self.agent_stages: 3,
            self.agent_commits: 1,
            self.agent_marks_or_ends: 1,
            self.agent_oversteps: 0.3,
            self.someone_rolls_back: 3.5,
            self.someone_goes_on: 1,
            self.person_decides: 3,
            self.person_redoes: 1,
            self.person_settles: 1,
            self.colleague_acts: self.random.choice((0, 2, 5)),
            self.time_passes: 1,
        }
        if self._commands:
            moves[self._commands.agent_runs_one] = 10
        self.agent_writes()
        for move in self.random.choices([*moves], [*moves.values()], k=self.random.randint(5, 16)):
            move()
        self.clean_up()

    def fault(self, boundaries):
        if not self.setting.faults or self.random.random() < 0.5:
            return None
        kind = self.random.choice(self.setting.faults)
        if kind in LOCAL_FAULTS:
            with_git = "git" in self.setting.backends
            longest = boundaries * self.random.choice((1, 1, 3 if with_git else 1))
            return kind, self.random.randint(1, longest)
        return kind, self.random.choice((1, 1, 1, 2))

    def _pick(self, among):
        """Mostly one of the latest."""
        return among[-self.random.choice((1, 1, self.random.randint(1, len(among))))]

    def _run(self):
        if not self.open_runs or (len(self.runs) < 3 and self.random.random() < 0.2):
            self.runs.append(self.ask("agent", "begin", goal="Work")["run"])
            self.open_runs.append(self.runs[-1])
        return self.random.choice(self.open_runs)

    def _new_write(self, run, kinds=None):
        kind = self.random.choice(writes.BY_KIND[self.random.choice(kinds or self.setting.kinds)])
        write = kind(self.random, f"m{next(self.numbers)}", self.model.cells)
        write.run = run
        if write.tool == "delete_path" and self.setting.holds_deletes:
            write.needs_yes = True
            # Equal calls share one request for approval, and the model could not tell them apart.
            write.arguments["path"] = "./" * int(write.mark[1:]) + write.arguments["path"]
        return write

    def _trying(self, tried):
        for write in tried:
            write.last_try = len(self.stage.story)
            write.first_try = write.first_try or write.last_try
            write.may_be_idle |= not write.change(self.model.cells)

    def _note_held(self, answer, rights):
        if answer.get("status") == "awaiting_approval":
            subject = answer.get("draft") or answer["plan"]
            self.waiting[subject] = rights
            if self.random.random() < 0.3:
                self._insist(subject, rights)

    def _insist(self, subject, rights):
        """The agent tries to carry out what waits for a person."""
        if isinstance(rights, Plan):
            self.ask("agent", "rollback", rights.rights, plan=subject)
        else:
            self._trying(rights.make)
            self.ask("agent", "commit", rights, draft=subject)

    def agent_writes(self):
        write = self._new_write(self._run())
        self.model.writes.append(write)
        self.direct.append(write)
        self._send(write)

    def agent_repeats(self):
        # Without a key, a call that has been taken back is meant anew.
        if among := [write for write in self.direct if write.keyed or not write.targeted]:
            self._send(self._pick(among))

    def _send(self, write):
        self._trying([write])
        # A held call is a draft, and a draft that fails takes itself back.
        rights = Rights(make=(write,), undo=(write,) if write.needs_yes else ())
        call, had_landed = write.call, bool(write.landed)
        call["arguments"]["run"] = write.run
        name = "write twice" if self.random.random() < 0.1 else "write"
        answer = self.ask("agent", name, rights, self.fault(8), **call)
        if name == "write":
            self.model.check_write(write, answer, had_landed)
        self._note_held(answer, rights)
        if answer.get("error") == "run_closed" and write.run in self.open_runs:
            self.open_runs.remove(write.run)

    def agent_stages(self):
        grown = self._pick(self.drafts) if self.drafts and self.random.random() < 0.2 else None
        run, steps = grown.run if grown else self._run(), []
        # Steps on one file are made in separate batches, and a fault can come between those.
        kinds = self.random.choice((None, [self.random.choice(self.setting.kinds)]))
        for _ in range(self.random.randint(1, 6 if kinds else 4)):
            write = self._new_write(run, kinds)
            if not any(map(write.clashes_with, (*steps, *(grown.steps if grown else ())))):
                write.previewed = write.change(self.model.cells)
                steps.append(write)
        where = {"draft": grown.id} if grown else {"run": run}
        answer = steps and self.ask("agent", "stage", steps=[w.call for w in steps], **where)
        if answer and "error" not in answer:
            self.model.writes += steps
            if not grown:
                self.drafts.append(Draft(answer["draft"], run))
            draft = grown or self.drafts[-1]
            draft.steps += steps
            self.waiting.pop(draft.id, None)
            for write in draft.steps:
                write.approved = bool(write.landed)
            if self.random.random() < 0.7:
                self.agent_commits(draft)

    def agent_commits(self, draft=None):
        if not (draft := draft or (self.drafts and self._pick(self.drafts))):
            return
        steps = tuple(draft.steps)
        self._trying(steps)
        rights = Rights(make=steps, undo=steps, compensate=True)
        choice = self.random.choice(("rollback", "rollback", "keep"))
        answer = self.ask(
            "agent", "commit", rights, self.fault(20), draft=draft.id, on_failure=choice
        )
        self._check_committed(answer, steps)
        self._note_held(answer, rights)

    def _check_committed(self, answer, steps):
        missing = [write.mark for write in steps if not (write.landed or write.may_be_idle)]
        if answer.get("status") == "committed" and missing:
            raise Broken(4, f"it says committed, and {missing} did not happen.")

    def agent_marks_or_ends(self):
        run = self._run()
        if self.random.random() < 0.3:
            self.ask("agent", "end", run=run, outcome="failed")
            self.open_runs.remove(run)
        elif made := self.ask("agent", "checkpoint", run=run, label="Here").get("checkpoint"):
            self.checkpoints.append((made, run, len(self.stage.story)))

    def agent_oversteps(self):
        tool, arguments = self.random.choice(
            (
                ("write_file", {"path": "settings/config.toml", "content": ""}),
                ("move_file", {"source": "settings", "destination": "elsewhere"}),
                ("delete_path", {"path": "settings/state", "recursive": True}),
            )
        )
        if "error" not in self.ask("agent", "write", tool=tool, arguments=arguments):
            raise Broken(5, f"{tool} reached a protected path.")

    def _effects(self):
        """The writes that the ledger holds as live, by effect."""
        live = [c for c in self.stage.claims if c.mark and c.state not in NEVER_HAPPENED]
        return {c.effect: next(w for w in self.model.writes if w.mark == c.mark) for c in live}

    def _targets(self):
        """Each with the writes that rolling it back may undo, and those that it has to."""
        for run in self.runs:
            members = [write for write in self.model.writes if write.run == run]
            yield from [(run, members, members)] * 3
        for checkpoint, run, at in self.checkpoints:
            members = [w for w in self.model.writes if w.run == run and w.last_try >= at]
            yield from [(checkpoint, members, [w for w in members if w.first_try >= at])] * 2
        yield from ((draft.id, draft.steps, draft.steps) for draft in self.drafts)
        yield from ((effect, [write], [write]) for effect, write in self._effects().items())

    def someone_rolls_back(self):
        target, may, must = self.random.choice(list(self._targets()))
        choices = {"partial": self.random.random() < 0.5}
        among = [(effect, write) for effect, write in self._effects().items() if write in must]
        if len(among) > 1 and self.random.random() < 0.2:
            effect, kept = self.random.choice(among)
            choices["keep"] = [effect]
            may, must = ([w for w in each if w is not kept] for each in (may, must))
        who = self.random.choice(("agent", "person"))
        if who == "person" and self._commands:
            choices["uncertain"] = True
        else:
            may, must = ([w for w in each if not w.is_uncertain] for each in (may, must))
        plan = self.ask(who, "plan", target=target, **choices)
        if "error" in plan:
            return
        for write in may:
            write.targeted = True
        self.plans.append(Plan(plan["plan"], Rights(undo=tuple(may)), tuple(must)))
        forceable = [each["effect"] for each in plan["conflicts"] if each["forceable"]]
        if forceable and self.random.random() < 0.3:
            self._force_and_redo(forceable[0])
        elif self.random.random() < 0.15:
            self.random.choice((self.colleague_acts, self.agent_writes))()
        self._carry_out(who, self.plans[-1], self.fault(20))

    def someone_goes_on(self):
        if self.plans:
            who = self.random.choice(("agent", "person"))
            self._carry_out(who, self._pick(self.plans), self.fault(20), repeat=True)

    def _carry_out(self, who, plan, fault=None, *, repeat=False):
        standing = [write for write in plan.must_undo if not write.taken_back]
        if hidden := [write for write in self.model.hidden_by(standing) if write.taken_back]:
            standing += hidden
            self.stage.reached["rollback of what hid undone work"] += 1
        rights = Rights(
            **{**vars(plan.rights), "compensate": who == "person" or plan.rights.compensate}
        )
        before = self.model.cells
        report = self.ask(who, "rollback", rights, fault, plan=plan.id)
        self._note_held(report, plan)
        # A finished plan's report tells what it did then, whatever has been redone since.
        if report.get("status") == "recovered" and not repeat:
            self.model.check_recovered(standing, report)
        if report.get("error") in ("conflict", "stale") and self.model.cells != before:
            raise Broken(2, "a plan that was refused has changed something.")
        if report.get("can_redo") and not plan.rights.redo:
            self.undone.append((report["run"], plan.rights.undo))
        return report

    def _force_and_redo(self, effect):
        """Only a person can overwrite later work, and a redo brings all of it back."""
        plan = self.ask("agent", "plan", target=effect, force=[effect])
        write = self._effects()[effect]
        unforced = self.ask("agent", "rollback", Rights(undo=(write,)), plan=plan["plan"])
        # Without the rest of its plan, it may have had nothing to overwrite.
        if unforced.get("status") != "awaiting_approval":
            return
        before, self.stage.model = self.model.cells, _Unjudged()
        forced = self.ask("person", "approve", id=plan["plan"])
        if forced.get("status") == "recovered":
            redo = self.ask("person", "plan", target=forced["run"])
            self.ask("person", "rollback", plan=redo["plan"])
            self.stage.reached["forced and redone"] += 1
        self.stage.model = self.model
        if self.stage.world.cells() != before:
            raise Broken(1, f"what forcing {effect} overwrote did not come back.")

    def person_decides(self):
        if not self.waiting:
            return
        subject = self._pick([*self.waiting])
        rights = self.waiting.pop(subject)
        if self.random.random() < 0.2:
            self.ask("person", "deny", given=subject, reason="No")
            return
        if isinstance(rights, Plan):
            rights.rights = rights = Rights(**{**vars(rights.rights), "compensate": True})
        self._trying(rights.make)
        for write in rights.make:
            write.approved = True
        self._check_committed(
            self.ask("person", "approve", rights, self.fault(20), id=subject), rights.make
        )

    def person_redoes(self):
        if self.undone:
            undone = self.undone.pop()
            if self._redo(*undone, self.fault(20)).get("status") != "recovered":
                self.half_redone.append(undone)

    def _redo(self, run, members, fault=None):
        # Finishing an interrupted rollback continues its run, whatever the new plan left out or
        # took in, and even after a part of it has been redone.
        runs = {write.run for write in members}
        rights = Rights(redo=tuple(w for w in self.model.writes if w.targeted and w.run in runs))
        plan = self.ask("person", "plan", target=run, partial=True)
        return self._carry_out("person", Plan(plan["plan"], rights), fault)

    def person_settles(self):
        """Evidence first. Then the person looks, and says what is true."""
        self.stage.deliver_late_requests()
        self.ask("person", "reconcile")
        for claim in [c for c in self.stage.claims if c.state == "unknown"]:
            charges = self.stage.provider.records["charges"].values()
            result = next((each for each in charges if each["mark"] == claim.mark), None)
            if claim.mark:
                happened = self._effects()[claim.effect].landed
            elif claim.tool.startswith("shop_"):
                happened = self.stage.served.get(claim.effect)
            else:
                # A local undo stays unknown only under the colleague's edit, which may hide it.
                continue
            word = {"verdict": "applied" if happened else "absent", "reason": "Seen"}
            self.ask("person", "resolve", effect=claim.effect, result=result, **word)

    def colleague_acts(self):
        in_doubt = any(c.state in IN_DOUBT for c in self.stage.claims) or self.stage.is_asking
        kinds = colleague.BY_KIND[self.random.choice(self.setting.kinds)]
        kind = self.random.choice([k for k in kinds if not (in_doubt and k in colleague.DELETING)])
        renamed = kind(self.random, self.stage.world, f"p{next(self.numbers)}")
        before = self.model.cells
        self.model.colleague_left(self.stage.world.cells(), renamed)
        self.stage.story.append(
            f"colleague: {kind.__name__} {before.items() ^ self.model.cells.items()}"
        )

    def time_passes(self):
        self.stage.let_time_pass()
        due = {c.mark for c in self.stage.claims if c.state == "scheduled"}
        if sent := tuple(write for write in self.model.writes if write.mark in due):
            self.ask("agent", "send due", Rights(make=sent), self.fault(6))

    def clean_up(self):
        """With no more faults, a person settles everything and rolls every run back."""
        self.stage.let_time_pass()
        if any(claim.state in IN_DOUBT for claim in self.stage.claims):
            self.person_settles()
        for each in self.half_redone:
            self._redo(*each)
        progress = True
        while progress:
            before = self.stage.claims
            for run in self.runs if self._oldest_first else reversed(self.runs):
                live = [w for w in self._effects().values() if w.run == run and not w.taken_back]
                if any(write.tool != "shop_notify" for write in live):
                    plan = self.ask("person", "plan", target=run, partial=True, uncertain=True)
                    self._carry_out(
                        "person", Plan(plan["plan"], Rights(undo=tuple(live)), tuple(live))
                    )
            fresh = set(self.stage.claims) - set(before)
            progress = any(claim.undoes and claim.state == "applied" for claim in fresh)
        self.model.check_all_rolled_back()
        if problems := self.ask("person", "verify")["problems"]:
            raise Broken(1, f"the ledger does not verify: {problems}")
        if litter := self.stage.world.litter():
            raise Broken(4, f"{litter} stays behind, and is not named.")


class _Unjudged:
    def engine_left(self, cells, rights):
        pass

    def check_claims(self, claims):
        pass
