"""Random statements and hand edits, undone in part, then by force, and then redone."""

from collections import Counter
from contextlib import closing
from random import Random

import pytest

from tests.harness.rig import ToolError
from tests.tools.files.scenes import seeds

SCHEMA = """
CREATE TABLE team (id int PRIMARY KEY, name text, note text);
CREATE TABLE member (
  id int PRIMARY KEY, name text, note text, team int REFERENCES team ON DELETE CASCADE
);
CREATE TABLE audit (member_id int, what text);
"""
TABLES = ("team", "member")


def fill(connection):
    for table in (*TABLES, "audit"):
        connection.execute(f"DELETE FROM {table}")
    for n in range(4):
        connection.execute(f"INSERT INTO team VALUES ({n}, 'first', 'first')")
    for n in range(10):
        connection.execute(f"INSERT INTO member VALUES ({n}, 'first', 'first', {n % 4})")


def by_the_agent(random, turn):
    table, where = random.choice(TABLES), f"id % 3 <> {random.randrange(4)}"
    new = ", ".join(f"({20 + 3 * turn + n}, 'agent', 'agent')" for n in range(3))
    return random.choice(
        [
            f"UPDATE {table} SET name = 'agent{turn}' WHERE {where}",
            f"UPDATE {table} SET name = 'agent{turn}', note = 'agent{turn}' WHERE {where}",
            f"UPDATE {table} SET note = 'agent{turn}' WHERE {where}",
            f"DELETE FROM {table} WHERE id % 4 = {random.randrange(4)}",
            f"INSERT INTO {table} (id, name, note) VALUES {new}",
        ]
    )


def cells(connection):
    """Every name and note, by table, row and column."""
    return {
        (table, row, column): value
        for table in TABLES
        for row, *values in connection.execute(f"SELECT id, name, note FROM {table}").fetchall()
        for column, value in zip(("name", "note"), values, strict=True)
    }


def play(db, connection, seed):
    random, rig = Random(seed), db.rig
    fill(connection)
    first, run = cells(connection), rig.begin()
    for turn in range(random.randrange(1, 5)):
        db.execute(by_the_agent(random, turn), run=run)
    agents = cells(connection)
    # Only `note` is edited by hand, since `name` has the trigger.
    edited = random.sample([cell for cell in sorted(agents) if cell[2] == "note"] * 3, 3)
    for table, row, _ in edited:
        connection.execute(f"UPDATE {table} SET note = 'mine' WHERE id = {row}")
    before = db.dump()
    contested = {cell[:2] for cell in edited if agents[cell] != first.get(cell)}
    undos = []
    try:
        undos.append(rig.roll_back(run, partial=True))
    except ToolError as error:
        assert (error.code, db.dump()) == ("conflict", before)
    else:
        assert undos[0]["status"] == ("partly_recovered" if contested else "recovered")
    now = cells(connection)
    assert {cell for cell, value in now.items() if value == "mine"} == set(edited)
    for cell in first.keys() | now.keys():
        assert cell in edited or cell[:2] in contested or now.get(cell) == first.get(cell), cell
    between = db.dump()
    if contested:
        undos.append(rig.cli_json("rollback", run, "--force", "shop/*", "--yes"))
        kept = {cell: "mine" for cell in edited if cell[:2] not in contested}
        assert (cells(connection), db.dump()["audit"]) == ({**first, **kept}, [])
        rig.cli("rollback", undos.pop()["run"], "--yes")
        assert db.dump() == between
    if undos and undos[0]["changed"]:
        rig.cli("rollback", undos[0]["run"], "--yes")
    assert db.dump() == before
    return "in part" if contested and between != before else "other"


@pytest.mark.parametrize("db", ["lite", pytest.param("pg", marks=pytest.mark.slow)], indirect=True)
def test_a_conflict_costs_only_its_row_and_every_step_can_be_redone(db):
    db.run(SCHEMA)
    db.trigger("logs", "UPDATE OF name", "member", "INSERT INTO audit VALUES (new.id, new.name)")
    endings = Counter()
    with closing(db.connect()) as connection:
        for seed in seeds(6):
            try:
                endings[play(db, connection, seed)] += 1
            except (AssertionError, ToolError) as error:
                pytest.fail(f"Seed {seed}: {error!r}")
    assert endings["in part"]
