"""One schedule: a setting, then random moves, then a clean-up."""

from itertools import count
from random import Random

from simulator.claims import IN_DOUBT, NEVER_HAPPENED
from simulator.engines.messages import LOCAL_FAULTS
from simulator.model import Rights
from simulator.moves.agent import Agent
from simulator.moves.clean_up import CleanUp
from simulator.moves.commands import Commands
from simulator.moves.person import Person
from simulator.moves.rollbacks import Rollbacks
from simulator.promises import Broken
from simulator.setting import Setting
from simulator.stage import Stage
from simulator.world import KINDS, PLACE_OF


class Schedule:
    def __init__(self, seed, folder, services):
        self.random, self.services = Random(seed), services
        self.setting = Setting(self.random, services.servers)
        self.stage = Stage(folder, seed, self.setting, services)
        self.stage.meanwhile["slow reply"] = self.colleague_acts
        self.stage.meanwhile["other process"] = self._other_process_acts
        self.runs = {}
        """By id, the agent whose project it is in."""
        self.numbers = count(1)

    def play(self):
        self.stage.open()
        self.agent, self.person, self.rollbacks = Agent(self), Person(self), Rollbacks(self)
        if self.setting.is_an_upgrade and not self._play_with_the_release():
            return
        moves = {
            **self._moves_of_both_releases(),
            self.agent.oversteps: 0.3,
            self.agent.pries: "annex" in self.setting.kinds,
            Commands(self).agent_runs_one: 10 * self.setting.has_commands,
            self.rollbacks.someone_undoes_last: 2 if "annex" in self.setting.kinds else 0.5,
            self.person.prunes: 0.3,
            self.stage.end_servers: 0.3,
        }
        self._play(moves, self.random.randint(5, 16))
        CleanUp(self).play()

    def _moves_of_both_releases(self):
        return {
            self.agent.writes: 8,
            self.agent.repeats: 3,
            self.agent.stages: 3,
            self.agent.commits: 1,
            self.agent.marks_or_ends: 1,
            self.rollbacks.someone_rolls_back: 4,
            self.rollbacks.someone_goes_on: 1,
            self.rollbacks.person_redoes: 1,
            self.person.decides: 3,
            self.person.settles: 1,
            self.colleague_acts: self.random.choice((0, 2, 5)),
            self._time_passes: 1,
        }

    def _play(self, moves, number):
        self.agent.writes()
        for move in self.random.choices([*moves], [*moves.values()], k=number):
            move()

    def _play_with_the_release(self):
        """Return whether the release has kept the promises, so that today's code can go on."""
        stage = self.stage
        try:
            self._play(self._moves_of_both_releases(), self.random.randint(2, 8))
        except Broken as broken:
            stage.story.append(f"The release broke {broken}")
            stage.reached["upgrade: not played, since the release broke a promise"] += 1
            return False
        for write in stage.model.writes:
            write.kind += ", by the release"
            write.is_by_the_release = bool(write.landed)
        stage.upgrade()
        self.person.settles() if self.random.random() < 0.3 else self.agent.writes()
        if stage.is_running("released"):
            late = {"tool": "write_file", "arguments": {"path": "a.txt", "content": "late"}}
            stage.ask("agent", "write", process="released", **late)
            stage.reached["upgrade: the release's server writes no more"] += 1
        stage.reached["upgrade"] += 1
        return True

    def fault(self, boundaries, *, may_pause=True):
        if self.stage.call or not self.setting.faults or self.random.random() < 0.5:
            return None
        kind = self.random.choice(self.setting.faults)
        if kind not in LOCAL_FAULTS:
            return kind, self.random.choice((1, 2, 2, 3) if "COMMIT" in kind else (1, 1, 1, 2))
        if self.stage.is_before_upgrade or (kind == "other process" and not may_pause):
            kind = "crash"
        longest = boundaries * self.random.choice(
            (1, 1, 3 if "git" in self.setting.backends else 1)
        )
        return kind, self.random.randint(1, longest)

    def effects(self):
        """The writes that the ledger holds as live, by effect."""
        by_mark = {write.mark: write for write in self.stage.model.writes}
        live = (c for c in self.stage.claims if c.mark and c.state not in NEVER_HAPPENED)
        return {claim.effect: by_mark[claim.mark] for claim in live}

    def _other_process_acts(self):
        """A call waits at a boundary, while another server on the same ledger does some work."""
        self.stage.look(self.stage.call.rights)
        # The waiting call may hold the database's lock, and nothing shortens the wait for that.
        if "sql" in self.setting.backends or self.random.random() < 0.6:
            self.agent.writes("sql", "schema")
        else:
            self.rollbacks.someone_rolls_back()

    def colleague_acts(self):
        stage, kind = self.stage, self.random.choice(self.setting.kinds)
        in_doubt = stage.call or any(claim.state in IN_DOUBT for claim in stage.claims)
        edits = [e for e in KINDS[kind].edits if not (in_doubt and hasattr(e, "is_unmarked"))]
        if not edits:
            return
        edit, before = self.random.choice(edits), stage.model.cells
        renamed = edit(self.random, f"p{next(self.numbers)}", stage.world.places[PLACE_OF[kind]])
        stage.model.colleague_left(stage.world.cells(), renamed)
        changed = sorted(before.items() ^ stage.model.cells.items(), key=str)
        stage.story.append(f"colleague: {edit.__name__} {changed}")
        stage.reached[f"colleague: {edit.__name__.replace('_', ' ')}"] += bool(changed)

    def _time_passes(self):
        self.stage.let_time_pass()
        due = {claim.mark for claim in self.stage.claims if claim.state == "scheduled"}
        if sent := tuple(write for write in self.stage.model.writes if write.mark in due):
            self.stage.ask("agent", "send due", Rights(make=sent), self.fault(6))
