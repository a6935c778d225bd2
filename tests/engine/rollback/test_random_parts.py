"""Random work on hunks, files and rows, of which random parts are kept, conflict or are forced.

The right result comes from a model that takes the effects back one by one, a value at a time.
"""

from dataclasses import dataclass, field
from itertools import count
from random import Random

import pytest

from counterfoil.engine.api import Api
from counterfoil.engine.api.rollbacks import Request
from tests.harness.crashing import every_crash, needs_signals
from tests.harness.databases import Sqlite
from tests.tools.files.scenes import seeds

PLACES = range(4)
TEXTS, FOLDER, TABLE = ("a", "b"), "folder", "t"
APART = 12


@dataclass
class Work:
    """A cell is a line of a text, a file of the folder or a row. No value is used twice."""

    rig: object
    shop: Sqlite
    run: str = ""
    effects: dict = field(default_factory=dict)
    """By effect, oldest first: each part's cell, with its values before and after."""

    def cells(self):
        found = {(TABLE, at): value for at, value in self.shop.rows("SELECT id, value FROM t")}
        for name in TEXTS:
            lines = self.rig.text(name).splitlines()[::APART]
            found.update({(name, at): line for at, line in enumerate(lines)})
        for at in PLACES:
            path = self.rig.root / FOLDER / str(at)
            found[FOLDER, at] = path.read_text() if path.exists() else None
        return found

    def by_hand(self, cells, cell, value):
        name, at = cell
        if name == TABLE:
            self.shop.run(f"UPDATE t SET value = '{value}' WHERE id = {at}")
        elif name == FOLDER:
            self.rig.put(f"{FOLDER}/{at}", value)
        else:
            self.rig.put(name, text_of(name, {**cells, cell: value}))

    def by_the_agent(self, cells, name, places, mark):
        rig, new = self.rig, {(name, at): f"{mark} at {at}" for at in places}
        if name == TABLE:
            among = ", ".join(map(str, places))
            done = self.shop.execute(
                f"UPDATE t SET value = '{mark} at ' || id WHERE id IN ({among})", run=self.run
            )
        elif name == FOLDER:
            new = {(name, at): None for at in PLACES}
            done = rig.call("delete_path", path=FOLDER, recursive=True, run=self.run)
        else:
            edits = [{"oldText": cells[cell], "newText": value} for cell, value in new.items()]
            done = rig.call("edit_file", path=name, edits=edits, run=self.run)
        if name not in TEXTS:
            parts = rig.portal.call(rig.api.rollbacks.parts, done["effect"])
            places = [int(part[-1]) for part in parts]
        order = [(name, at) for at in places] or list(new)
        self.effects[done["effect"]] = [(cell, cells[cell], new[cell]) for cell in order]

    def parts(self):
        return [f"{e}#{n}" for e, parts in self.effects.items() for n in range(1, len(parts) + 1)]

    def after_undoing(self, kept, forced=()):
        cells = self.cells()
        for effect, parts in reversed(self.effects.items()):
            for number, (cell, before, after) in enumerate(parts, 1):
                part = f"{effect}#{number}"
                if part not in kept and (cells[cell] == after or part in forced):
                    cells[cell] = before
        return cells


def text_of(name, cells):
    return "".join(
        f"{cells[name, at]}\n" + "".join(f"filler {at}.{n}\n" for n in range(APART - 1))
        for at in PLACES
    )


def play(rig, seed):
    """Returns the work, and the parts to keep and to force."""
    random, shop = Random(seed), Sqlite(rig.folder / "shop.db").attach(rig)
    work, turns = Work(rig, shop), count()
    first = {(name, at): f"first at {at}" for name in (*TEXTS, FOLDER, TABLE) for at in PLACES}
    shop.run("CREATE TABLE t (id int PRIMARY KEY, value text)")
    shop.run("; ".join(f"INSERT INTO t VALUES ({at}, '')" for at in PLACES))
    for cell, value in first.items():
        work.by_hand(first, cell, value)
    work.run = rig.begin()
    for name in random.sample([*TEXTS * 3, FOLDER, *[TABLE] * 3], random.randint(3, 7)):
        places = sorted(random.sample(PLACES, random.randint(1, 4)))
        work.by_the_agent(work.cells(), name, places, f"agent {next(turns)}")
        if random.random() < 0.35:
            cell = random.choice([cell for cell in first if cell[0] == name])
            work.by_hand(work.cells(), cell, f"person {next(turns)} at {cell[1]}")
    kept = [part for part in work.parts() if random.random() < 0.15]
    forced = [part for part in work.parts() if part not in kept and random.random() < 0.2]
    return work, kept, forced


def roll_back(rig, target, kept, forced):
    """Roll back all that can be, and return the run of the undos, if there are any."""
    request = Request(target, keep=kept, force=forced, partial=True)
    plan = rig.portal.call(rig.api.rollbacks.plan, request)
    choices = [f"--keep={part}" for part in kept] + [f"--force={part}" for part in forced]
    if plan.stopped or not plan.undo_count:
        return None
    exits = 3 if plan.conflicts else 0
    return rig.cli_json("rollback", target, "--partial", "--yes", *choices, exits=exits)["run"]


@pytest.mark.parametrize("at_once", [True, pytest.param(False, marks=pytest.mark.slow)])
@pytest.mark.parametrize("seed", seeds(5))
def test_each_part_ends_as_if_undone_alone_and_a_redo_gives_the_end_state(rig, seed, at_once):
    work, kept, forced = play(rig, seed)
    end_state, expected = work.cells(), work.after_undoing(kept, forced)
    undos = []
    for target in [work.run] if at_once else reversed(work.effects):
        own = ([p for p in parts if at_once or p.startswith(target)] for parts in (kept, forced))
        undos.append(roll_back(rig, target, *own))
    assert work.cells() == expected
    for run in filter(None, reversed(undos)):
        rig.cli("rollback", run, "--yes")
    assert work.cells() == end_state
    rig.cli("verify")


async def roll_back_as_noted(engine):
    api = Api(engine)
    (run,) = await engine.ledger.read(lambda tx: list(tx.runs.newest_first()))
    effects = await engine.ledger.read(lambda tx: tx.effects.of_run(run.id))
    request = Request(run.id, keep=[f"{effects[-1].id}#1"], partial=True)
    await api.rollbacks.carry_out((await api.rollbacks.plan(request)).plan)


@needs_signals
@pytest.mark.slow
@pytest.mark.parametrize("seed", seeds(3)[2:])
def test_a_kill_anywhere_is_finished_by_repeating(tmp_path, seed):
    def arrange(rig):
        work, *_ = play(rig, seed)
        kept = [f"{list(work.effects)[-1]}#1"]
        return work, kept, work.cells(), work.after_undoing(kept)

    for crash in every_crash(tmp_path, arrange, roll_back_as_noted):
        rig, (work, kept, end_state, expected) = crash.rig, crash.arranged
        roll_back(rig, work.run, kept, ())
        assert work.cells() == expected
        for undoing in rig.cli_json("runs")["runs"][:-1]:
            rig.cli("rollback", undoing["run"], "--yes")
        assert work.cells() == end_state
