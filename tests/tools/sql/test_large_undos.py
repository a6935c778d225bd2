"""Planning and undoing a statement that changed many rows."""

import shutil
from contextlib import closing

import apsw
import pytest

from counterfoil.tools.sql.migrations import recording, trials
from counterfoil.tools.sql.sqlite.restore import Restorer
from counterfoil.tools.sql.sqlite.schema_editor import SqliteSchemaEditor
from tests.tools.sql.test_parts import not_free, people, roll_back, the_conflict
from tests.tools.sql.test_undo import numbers

ROWS = 1200


@pytest.fixture
def applied(monkeypatch):
    """The changesets that are applied."""
    seen, real = [], Restorer._apply

    def apply(restorer, data, *rest, **named):
        seen.append(data)
        return real(restorer, data, *rest, **named)

    monkeypatch.setattr(Restorer, "_apply", apply)
    return seen


@pytest.mark.parametrize("sql", ["UPDATE people SET plan = 'pro'", "DELETE FROM people"])
def test_the_plan_for_an_unchanged_file_writes_nothing(lite, applied, sql):
    people(lite, ROWS)
    before = lite.dump()
    done = lite.execute(sql)
    after, plan = lite.dump(), lite.rig.call("plan_rollback", target=done["run"])
    assert (plan["steps"][0]["detail"], applied) == ("undo 1,200 rows", [])
    report = lite.rig.call("rollback", plan=plan["plan"])
    assert (lite.dump(), len(applied)) == (before, 1)
    roll_back(lite, report)
    assert lite.dump() == after


@pytest.mark.parametrize("sql", ["ALTER TABLE people DROP plan", "DROP TABLE people"])
def test_a_migration_is_planned_without_restoring_it_until_the_file_changes(lite, monkeypatch, sql):
    people(lite, ROWS)
    before, done = lite.state(), lite.migrate(sql)
    with monkeypatch.context() as patch:
        patch.delattr(SqliteSchemaEditor, "write")
        skipped = lite.rig.call("plan_rollback", target=done["run"])
    lite.run("PRAGMA user_version = 0")
    assert lite.rig.call("plan_rollback", target=done["run"])["steps"] == skipped["steps"]
    assert lite.rig.call("rollback", plan=skipped["plan"])["status"] == "recovered"
    assert lite.state() == before


def test_a_plan_sees_what_has_taken_the_place_of_a_large_table(lite):
    people(lite, ROWS)
    done = lite.migrate("DROP TABLE people")
    lite.run("CREATE TABLE people (mine)")
    assert "taken its place" in lite.conflict(done)


def test_a_large_column_is_not_read_until_dropping_it_is_allowed(db, monkeypatch):
    monkeypatch.setattr(trials, "QUICK_ROWS", 2)
    people(db, 3)
    before = db.state()
    with monkeypatch.context() as patch:
        patch.delattr(recording, "snapshot")
        held = db.execute("ALTER TABLE people DROP plan")
    assert "destroys 3 values, which a rollback can restore" in held["approval_reasons"][0]
    db.rig.approve(held["draft"])
    db.undo(held)
    assert db.state() == before


def test_saved_cells_of_every_kind_come_back_exactly(lite):
    cells = [1, 1.0, -(2**63), 0.1 + 0.2, 5e-324, 1e16, float("inf"), "1", 'a\0"\u2028😀', None]
    with closing(lite.connect()) as person:
        person.execute("CREATE TABLE t (id INTEGER PRIMARY KEY, plain, mixed)")
        person.executemany("INSERT INTO t VALUES (NULL, ?1, coalesce(?1, x'61'))", zip(cells))
    before = lite.state()
    lite.undo(lite.migrate("ALTER TABLE t DROP plain; ALTER TABLE t DROP mixed"))
    assert lite.state() == before


@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_a_later_write_is_seen_by_the_plan(lite, journal):
    lite.run(f"PRAGMA journal_mode = {journal}")
    people(lite, ROWS)
    with closing(apsw.Connection(str(lite.path))) as person:
        person.execute("SELECT count(*) FROM people").fetchall()
        done = lite.execute("UPDATE people SET plan = 'pro'")
        person.execute("UPDATE people SET plan = 'own' WHERE id = 7")
        assert the_conflict(lite, done)["part_count"] == 1


def test_another_copy_with_as_many_commits_is_not_taken_for_unchanged(lite):
    people(lite, ROWS)
    copy = type(lite)(lite.path.with_name("copy.db"))
    shutil.copyfile(lite.path, copy.path)
    done = lite.execute("UPDATE people SET plan = 'pro'")
    copy.run("UPDATE people SET plan = 'own'")
    copy.path.replace(lite.path)
    assert the_conflict(lite, done)["part_count"] == ROWS


def test_many_rows_without_a_key_are_undone_in_part(lite):
    lite.run("CREATE TABLE tally (mark int)")
    done = lite.execute(f"INSERT INTO tally {numbers(ROWS)} SELECT i FROM s")
    lite.run("UPDATE tally SET mark = 0 WHERE mark = 7")
    edited = lite.dump()
    undo = roll_back(lite, done, "--partial", exits=3)
    assert lite.dump() == {"tally": [(0,)]}
    roll_back(lite, undo)
    assert lite.dump() == edited


def test_a_redo_leaves_a_row_that_was_edited_after_the_undo(lite):
    people(lite, ROWS)
    undo = roll_back(lite, lite.execute("UPDATE people SET plan = 'pro'"))
    lite.run("UPDATE people SET plan = 'gold' WHERE id = 7")
    roll_back(lite, undo, "--partial", exits=3)
    assert not_free(lite) == {**dict.fromkeys(range(1, ROWS + 1), "pro"), 7: "gold"}
