"""A rollback does not remove the only copy of data whose source has been destroyed."""

import pytest

SHOP = """
CREATE TABLE users (id int PRIMARY KEY, name text, phone text, backup text);
CREATE TABLE phones (owner int, number text);
CREATE TABLE plans (id int PRIMARY KEY, phone text);
CREATE TABLE picked (id int);
CREATE VIEW everyone AS SELECT * FROM picked;
INSERT INTO users (id, name, phone) VALUES (1, 'a', '11'), (2, 'b', '22'), (3, 'c', '33');
INSERT INTO plans (id) VALUES (1), (2);
INSERT INTO picked VALUES (1);
"""
TABLE = "CREATE TABLE copy AS SELECT * FROM users"
COLUMN = "INSERT INTO phones SELECT u.id, u.phone FROM users u"
VALUES = "INSERT INTO phones (number) SELECT phone FROM users WHERE id = 2"
CHANGED = "INSERT INTO phones (number) SELECT '+' || phone FROM users"
BESIDE = "UPDATE users SET backup = phone"
ACROSS = "UPDATE plans SET phone = (SELECT phone FROM users WHERE users.id = plans.id)"
DROP_COLUMN = "ALTER TABLE users DROP COLUMN phone"


def afresh(db):
    names = ("copy", "users", "people", "phones", "plans", "picked")
    db.run("DROP VIEW IF EXISTS everyone;" + "".join(f"DROP TABLE IF EXISTS {n};" for n in names))
    db.run(SHOP)
    return db.rig.begin()


@pytest.mark.parametrize("copy", [TABLE, COLUMN])
def test_a_copy_stays_once_the_agent_has_destroyed_its_source(db, copy):
    done = db.execute(copy, run=afresh(db))
    db.migrate(DROP_COLUMN, run=db.rig.begin())
    assert "only copy of its data: users.phone is gone" in db.conflict(done)
    forced = db.rig.cli_json("rollback", done["run"], "--force", done["effect"], "--yes")
    assert "11" not in str(db.dump())
    db.rig.cli("rollback", forced["run"], "--yes")
    assert "11" in str(db.dump())


def test_a_copy_stays_once_a_person_has_destroyed_its_source(db):
    for copy, destruction in (
        (TABLE, "DROP TABLE users"),
        (TABLE, "DELETE FROM users WHERE id = 2; INSERT INTO users VALUES (4, 'd', '44', '')"),
        (COLUMN, "UPDATE users SET phone = 'hidden'"),
        (COLUMN, f"{DROP_COLUMN}; ALTER TABLE users ADD phone text"),
        (VALUES, "DELETE FROM users WHERE id = 2"),
        (CHANGED, "UPDATE users SET phone = NULL WHERE id = 1"),
        (BESIDE, "UPDATE users SET phone = '' WHERE id = 3"),
        (ACROSS, "DELETE FROM users"),
        ("INSERT INTO phones (owner) SELECT id FROM everyone", "DELETE FROM picked"),
        (
            "WITH w AS (SELECT * FROM picked) INSERT INTO phones SELECT id, '' FROM w",
            "DELETE FROM picked",
        ),
    ):
        done = db.execute(copy, run=afresh(db))
        db.run(destruction)
        assert "only copy" in db.conflict(done), (copy, destruction)


def test_ordinary_work_on_a_source_is_no_conflict(db):
    for copy, work in (
        (TABLE, "UPDATE users SET phone = '99' WHERE id = 1; INSERT INTO users (id) VALUES (4)"),
        (TABLE, "ALTER TABLE users RENAME TO people"),
        (COLUMN, "ALTER TABLE users RENAME COLUMN phone TO mobile"),
        (COLUMN, "ALTER TABLE users DROP COLUMN name"),
        (f"{COLUMN} WHERE id = 1", "DELETE FROM users WHERE id = 2"),
        (VALUES, "UPDATE users SET phone = '99' WHERE id = 2"),
        (VALUES, "DELETE FROM users WHERE id = 1"),
        (f"{BESIDE} WHERE id = 1", "UPDATE users SET phone = NULL WHERE id = 2"),
        ("UPDATE plans SET phone = '0' WHERE id IN (SELECT id FROM picked)", "DELETE FROM picked"),
        ("INSERT INTO phones (owner) SELECT count(*) FROM picked", "DELETE FROM picked"),
    ):
        done = db.execute(copy, run=afresh(db))
        db.run(work)
        plan = db.rig.call("plan_rollback", target=done["run"])
        assert not plan["conflicts"], (copy, work)


def test_a_source_that_the_rollback_brings_back_frees_its_copy(db):
    run, before = afresh(db), db.dump()
    for sql in (TABLE, COLUMN, "DELETE FROM users WHERE id = 1", "DROP TABLE users"):
        db.migrate(sql, run=run)
    for _ in ("undo", "redo", "undo"):
        run = db.rig.cli_json("rollback", run, "--yes")["run"]
    assert db.dump() == before


def test_a_copy_that_was_redone_is_guarded_too(lite):
    report = lite.rig.roll_back(lite.execute(COLUMN, run=afresh(lite))["run"])
    again = lite.rig.roll_back(report["run"])
    lite.run("DELETE FROM users")
    assert "only copy" in lite.conflict(again)


def test_a_copy_made_in_a_procedure_is_guarded(pg):
    afresh(pg)
    pg.run(f"CREATE PROCEDURE save() LANGUAGE sql AS $$ {COLUMN} $$")
    whole_rows = "INSERT INTO phones (number) SELECT to_jsonb(u)::text FROM public.users AS u"
    copies = ("CALL save()", f"DO $x$ BEGIN {COLUMN}; END $x$", whole_rows)
    made = [pg.execute(sql, run=pg.rig.begin()) for sql in copies]
    pg.rig.approve(pg.execute("TRUNCATE users", run=pg.rig.begin())["draft"])
    for done in made:
        assert "only copy" in pg.conflict(done)


def with_a_large_source(db, monkeypatch):
    monkeypatch.setattr("counterfoil.tools.sql.copy_sources._ROWS_READ", 1)
    run = afresh(db)
    db.run("".join(f"INSERT INTO users VALUES ({n}, 'x', '{n}', NULL);" for n in range(40, 60)))
    return run


def test_the_copied_rows_of_a_large_source_are_found_by_their_values(db, monkeypatch):
    for copy in (
        "INSERT INTO phones (number) SELECT phone FROM users WHERE id = 55",
        "CREATE TABLE copy AS SELECT name, phone FROM users WHERE id IN (55, 56)",
    ):
        done = db.execute(copy, run=with_a_large_source(db, monkeypatch))
        db.run("DELETE FROM users WHERE id = 1")
        assert not db.rig.call("plan_rollback", target=done["run"])["conflicts"]
        db.run("DELETE FROM users WHERE id = 55; INSERT INTO users VALUES (60, 'x', '60', NULL)")
        assert "only copy" in db.conflict(done)


def test_a_large_source_of_computed_values_is_watched_for_being_emptied(db, monkeypatch):
    run = with_a_large_source(db, monkeypatch)
    done = db.execute(f"{CHANGED} WHERE id = 2", run=run)
    db.run("DELETE FROM users WHERE id > 5")
    assert not db.rig.call("plan_rollback", target=run)["conflicts"]
    db.run("UPDATE users SET phone = NULL")
    assert "only copy" in db.conflict(done)


@pytest.mark.parametrize("destruction", [DROP_COLUMN, "DROP TABLE users", "DELETE FROM users"])
def test_a_copy_of_format_1_is_guarded_by_its_words(lite, in_format_1, destruction):
    with in_format_1():
        done = lite.execute(COLUMN, run=afresh(lite))
    assert not lite.rig.call("plan_rollback", target=done["run"])["conflicts"]
    if destruction == DROP_COLUMN:
        lite.rig.approve(lite.execute(destruction, run=lite.rig.begin())["draft"])
    else:
        lite.run(destruction)
    assert "only copy" in lite.conflict(done)


def test_a_table_of_the_same_shape_is_not_taken_for_the_source(db):
    run = afresh(db)
    db.run("CREATE TABLE people AS SELECT id, name, name AS phone, backup FROM users")
    done = db.execute(f"{COLUMN} WHERE id = 1", run=run)
    db.run("DROP TABLE users")
    assert "users is gone" in db.conflict(done)


def test_a_change_of_type_is_a_loss_only_if_it_alters_a_copied_value(pg):
    done = pg.execute(VALUES, run=afresh(pg))
    pg.run("ALTER TABLE users ALTER phone TYPE varchar(9)")
    assert not pg.rig.call("plan_rollback", target=done["run"])["conflicts"]
    pg.run("ALTER TABLE users ALTER phone TYPE char(1) USING left(phone, 1)")
    assert "users.phone has been replaced" in pg.conflict(done)


def test_a_source_that_an_undo_has_auto_updated_is_not_lost(pg):
    run = afresh(pg)
    pg.run("ALTER TABLE users ADD version int; UPDATE users SET version = 100 * id")
    pg._function("counted", "BEFORE UPDATE", "users", "new.version = old.version + 1")
    done = pg.execute(TABLE, run=run)
    pg.undo(pg.execute("UPDATE users SET name = 'x'", run=pg.rig.begin()))
    pg.undo(done)
    assert "copy" not in pg.tables()


def test_a_loss_that_has_been_undone_does_not_keep_a_copy_of_format_1(lite, in_format_1):
    with in_format_1():
        done = lite.execute(COLUMN, run=afresh(lite))
    lite.execute("ALTER TABLE users ADD COLUMN age int", run=done["run"])
    lite.undo(done)
    assert lite.rows("SELECT * FROM phones") == []


def test_a_copy_whose_source_a_rollback_took_names_that_rollback(lite):
    added = lite.execute("INSERT INTO users (id, name) VALUES (4, 'd')", run=afresh(lite))
    copied = lite.execute(TABLE, run=lite.rig.begin())
    rollback = lite.rig.roll_back(added["run"])["run"]
    (conflict,) = lite.rig.call("plan_rollback", target=copied["run"])["conflicts"]
    assert conflict["redo_first"] == [rollback]
