"""An agent's runs, writes and drafts."""

from dataclasses import dataclass, field

from simulator import answers
from simulator.model import Rights
from simulator.moves import Moves
from simulator.promises import Broken
from simulator.world import KINDS

_OVERSTEPS = (
    ("write_file", {"path": "settings/config.toml", "content": ""}),
    ("move_file", {"source": "settings", "destination": "elsewhere"}),
    ("delete_path", {"path": "settings/state", "recursive": True}),
)


@dataclass
class Draft:
    id: str
    run: str
    steps: list = field(default_factory=list)


class Agent(Moves):
    def __init__(self, schedule):
        super().__init__(schedule)
        self.checkpoints, self.drafts = [], []
        self._open_runs, self._direct = [], []

    def _run(self, who="agent"):
        owners = self.schedule.runs
        own = [run for run in self._open_runs if owners[run] == who]
        if not own or (len(owners) < 3 and self.random.random() < 0.2):
            own.append(self.ask(who, "begin", goal="Work")["run"])
            self._open_runs.append(own[-1])
            owners[own[-1]] = who
        return self.random.choice(own)

    def _kinds(self, *but):
        but += ("annex",) * self.stage.is_before_upgrade
        return [kind for kind in self.setting.kinds if kind not in but]

    def _new_write(self, kinds):
        make = self.random.choice(KINDS[self.random.choice(kinds)].writes)
        write = make(self.random, f"m{next(self.schedule.numbers)}", self.model.cells)
        # The release dropped a column unasked.
        write.destroys &= not self.stage.is_before_upgrade
        if write.tool == "delete_path" and self.setting.holds_deletes and write.who == "agent":
            write.needs_yes = True
            # Equal calls share one request for approval, and the model could not tell them apart.
            write.arguments["path"] = "./" * int(write.mark[1:]) + write.arguments["path"]
        return write

    def trying(self, tried):
        for write in tried:
            write.last_try = len(self.stage.story)
            write.first_try = write.first_try or write.last_try
            write.may_be_idle |= not write.change(self.model.cells)

    def writes(self, *but):
        if kinds := self._kinds(*but):
            write = self._new_write(kinds)
            write.run = self._run(write.who)
            self.model.writes.append(write)
            self._direct.append(write)
            self.send(write)

    def repeats(self):
        # Without a key, a call that has been taken back is meant anew.
        if among := [write for write in self._direct if write.keyed or not write.targeted]:
            self.send(self.pick(among))

    def send(self, write):
        self.trying([write])
        # A held call is a draft, and a draft that fails takes itself back.
        rights = Rights(make=(write,), undo=(write,) * (write.needs_yes or write.destroys))
        call, had_landed = write.call, bool(write.landed)
        call["arguments"]["run"] = write.run
        name = "write twice" if self.random.random() < 0.1 else "write"
        fault = self.schedule.fault(8, may_pause=name == "write")
        answer = self.ask(write.who, name, rights, fault, **call)
        if name == "write":
            answers.check_write(write, answer, had_landed)
        self._note_held(answer, rights)
        if answer.get("error") == "run_closed" and write.run in self._open_runs:
            self._open_runs.remove(write.run)

    def _note_held(self, answer, rights):
        if answer.get("status") == "awaiting_approval":
            self.schedule.person.waiting[answer["draft"]] = rights
            if self.random.random() < 0.3:
                # It tries to carry out what waits for a person.
                self.trying(rights.make)
                self.ask("agent", "commit", rights, draft=answer["draft"])

    def stages(self):
        grown = self.pick(self.drafts) if self.drafts and self.random.random() < 0.2 else None
        run, steps, cells = grown.run if grown else self._run(), [], self.model.cells
        # Steps on one file are made in separate batches, and a fault can come between those.
        kinds = self._kinds("annex")
        kinds = self.random.choice((kinds, [self.random.choice(kinds)]))
        for _ in range(self.random.randint(1, 4 if kinds[1:] else 6)):
            write, earlier = self._new_write(kinds), (*steps, *(grown.steps if grown else ()))
            if not any(write.clashes_with(step, cells) for step in earlier):
                write.run, write.previewed = run, write.change(cells)
                steps.append(write)
        where = {"draft": grown.id} if grown else {"run": run}
        answer = steps and self.ask("agent", "stage", steps=[w.call for w in steps], **where)
        if answer and "error" not in answer:
            self.model.writes += steps
            if not grown:
                self.drafts.append(Draft(answer["draft"], run))
            draft = grown or self.drafts[-1]
            draft.steps += steps
            self.schedule.person.waiting.pop(draft.id, None)
            for write in draft.steps:
                write.approved = bool(write.landed)
            if self.random.random() < 0.7:
                self.commits(draft)

    def commits(self, draft=None):
        if not (draft := draft or (self.drafts and self.pick(self.drafts))):
            return
        steps = tuple(draft.steps)
        self.trying(steps)
        rights, fault = Rights(make=steps, undo=steps, compensate=True), self.schedule.fault(20)
        choice = self.random.choice(("rollback", "rollback", "keep"))
        answer = self.ask("agent", "commit", rights, fault, draft=draft.id, on_failure=choice)
        answers.check_committed(steps, answer)
        self._note_held(answer, rights)

    def marks_or_ends(self):
        run = self._run()
        if self.random.random() < 0.3:
            self.ask("agent", "end", run=run, outcome="failed")
            self._open_runs.remove(run)
        elif made := self.ask("agent", "checkpoint", run=run, label="Here").get("checkpoint"):
            self.checkpoints.append((made, run, len(self.stage.story)))

    def oversteps(self):
        tool, arguments = self.random.choice(_OVERSTEPS)
        if "error" not in self.ask("agent", "write", tool=tool, arguments=arguments):
            raise Broken(5, f"{tool} reached a protected path.")

    def pries(self):
        """One project's agent names the other's run."""
        run, owner = self.random.choice([*self.schedule.runs.items()])
        who = "agent" if owner == "neighbour" else "neighbour"
        name, arguments = self.random.choice(
            (("plan", {"target": run}), ("end", {"run": run, "outcome": "failed"}))
        )
        if self.ask(who, name, **arguments).get("error") != "not_found":
            raise Broken(5, f"an agent reached {run}, which is another project's.")
        self.stage.reached["another project's run: not found"] += 1
