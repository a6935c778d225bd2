"""Random statements beside a second writer, checked against a twin that only they wrote to."""

from collections import Counter
from contextlib import ExitStack, closing, contextmanager, suppress
from random import Random

import pytest

from tests.harness.databases import Postgres, Sqlite, statement
from tests.harness.rig import ToolError
from tests.tools.files.scenes import seeds

SCHEMA = """
CREATE TABLE team (id int PRIMARY KEY, name text, note text, size int DEFAULT 0, updated_at text);
CREATE TABLE member (
  id int PRIMARY KEY, name text, note text,
  team int REFERENCES team ON DELETE CASCADE ON UPDATE CASCADE
);
CREATE TABLE badge (
  id int PRIMARY KEY, name text, note text, member int REFERENCES member ON DELETE SET NULL
);
CREATE TABLE tally (owner int, mark text);
CREATE TABLE audit (what text);
"""
PARENT = {"member": "team", "badge": "member"}
TABLES = ("team", "member", "badge")
THEIRS = 1000
"""Where the ids begin that the agent never touches."""


def prepare(db):
    db.run(SCHEMA)
    resize = "UPDATE team SET size = (SELECT count(*) FROM member WHERE team = team.id) WHERE id"
    db.trigger("joins", "INSERT", "member", "UPDATE team SET size = size + 1 WHERE id = new.team")
    db.trigger("leaves", "DELETE", "member", "UPDATE team SET size = size - 1 WHERE id = old.team")
    db.trigger("moves", "UPDATE OF team", "member", f"{resize} IN (old.team, new.team)")
    db.trigger("logs", "UPDATE OF name", "badge", "INSERT INTO audit VALUES (new.name)")
    db.stamp("team")


def fill(connection):
    for table in (*TABLES, "tally", "audit"):
        connection.execute(f"DELETE FROM {table}")
    for base in (0, THEIRS):
        for table, count in zip(TABLES, (4, 8, 6), strict=True):
            for n in range(count):
                connection.execute(insert(table, base + n, "first", base + n % 4))
        connection.execute(f"INSERT INTO tally VALUES ({base}, 'a'), ({base}, 'a'), ({base}, 'b')")


def insert(table, number, name, parent):
    if table == "team":
        return f"INSERT INTO team (id, name) VALUES ({number}, '{name}')"
    return f"INSERT INTO {table} (id, name, {PARENT[table]}) VALUES ({number}, '{name}', {parent})"


def by_the_agent(random):
    table, some, mark = (
        random.choice(TABLES),
        random.randrange(10),
        f"agent{random.getrandbits(20)}",
    )
    where = random.choice([f"id = {some}", f"id < {THEIRS} AND id % 3 = {some % 3}"])
    return random.choice(
        [
            f"UPDATE {table} SET name = '{mark}' WHERE {where}",
            f"UPDATE {table} SET name = name || '+', note = NULL WHERE {where}",
            f"DELETE FROM {table} WHERE {where}",
            insert(table, some + 20, mark, some % 4),
            insert(table, some, mark, some % 4) + " ON CONFLICT (id) DO UPDATE SET name = 'upsert'",
            f"UPDATE member SET team = {some % 4} WHERE {where}",
            f"UPDATE team SET id = id + 40 WHERE id = {some % 4}",
            f"INSERT INTO tally SELECT owner, '{mark}' FROM tally WHERE owner = 0 AND mark = 'a'",
            "UPDATE tally SET mark = 'b' WHERE owner = 0 AND mark = 'a'",
            "DELETE FROM tally WHERE owner = 0 AND mark = 'b'",
        ]
    )


def migration(random, engine):
    table, name = random.choice(TABLES), f"made{random.randrange(2)}"
    # The person's writes do not fire it, so it adds nothing that the twin lacks.
    trigger = (
        f"CREATE TRIGGER {name} AFTER UPDATE ON {table} FOR EACH ROW WHEN (new.name LIKE 'agent%' "
        "AND new.name <> old.name)"
    )
    body = "BEGIN INSERT INTO audit VALUES (new.name);"
    own = [
        f"{trigger} {body} END",
        "CREATE TABLE t (owner int, mark text NOT NULL); INSERT INTO t SELECT * FROM tally;"
        "DROP TABLE tally; ALTER TABLE t RENAME TO tally",
        f"DROP TRIGGER IF EXISTS {name}",
    ]
    if engine == "postgresql":
        own = [
            f"CREATE OR REPLACE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql AS "
            f"$$ {body} RETURN new; END $$; {trigger} EXECUTE FUNCTION {name}()",
            f"ALTER TABLE {table} ALTER note TYPE varchar(30), ALTER note SET DEFAULT NULL",
            "TRUNCATE tally",
            f"DROP FUNCTION IF EXISTS {name} CASCADE",
        ]
    return random.choice(
        [
            *own,
            *own[:1],
            f"ALTER TABLE {table} DROP COLUMN note",
            f"ALTER TABLE {table} ADD {name} int DEFAULT 1;"
            f"UPDATE {table} SET {name} = 2 WHERE id < 3",
            f"ALTER TABLE {table} RENAME note TO remark",
            f"CREATE INDEX {name}_index ON {table} (name)",
            f"DROP INDEX IF EXISTS {name}_index",
            f"CREATE VIEW {name}_view AS SELECT id FROM {table}",
            "DROP TABLE tally",
        ]
    )


def by_the_person(random, connection, apart):
    def pick(table):
        found = connection.execute(
            f"SELECT id FROM {table} WHERE id >= {THEIRS * apart} ORDER BY id"
        )
        return random.choice(found.fetchall() or [("NULL",)])[0]

    table, mark = random.choice(TABLES), f"person{random.getrandbits(20)}"
    return random.choice(
        [
            f"UPDATE {table} SET note = '{mark}' WHERE id = {pick(table)}",
            f"UPDATE {table} SET name = '{mark}' WHERE id = {pick(table)}",
            f"DELETE FROM {table} WHERE id = {pick(table)}",
            insert(
                table, 2 * THEIRS + random.getrandbits(24), mark, pick(PARENT.get(table, table))
            ),
            f"INSERT INTO tally VALUES ({THEIRS}, '{mark}')",
        ]
    )


def state(connection):
    columns = {"team": "id, name, note, size", "member": "*", "badge": "*", "tally": "*"}
    return {
        table: Counter(connection.execute(f"SELECT {names} FROM {table}").fetchall())
        for table, names in columns.items()
    }


def play(db, real, twin, seed):
    random, apart, rig = Random(seed), seed % 3 == 0, db.rig
    fill(real)
    fill(twin)
    run = rig.begin()
    for _ in range(random.randrange(3, 9)):
        if random.random() < 0.35:
            real.execute(sql := by_the_person(random, real, apart))
            # It fails there if it was built on the agent's work, and then a conflict is due.
            with suppress(Exception):
                twin.execute(sql)
            continue
        steps = [statement(by_the_agent(random)) for _ in range(random.randrange(1, 4))]
        try:
            if len(steps) == 1:
                rig.call("sql_execute", run=run, **steps[0]["arguments"])
            else:
                rig.call("commit_draft", draft=rig.stage(*steps, run=run)["draft"])
        except ToolError as error:
            assert "constraint" in error.text, error.text
    before = state(real)
    plan = rig.call("plan_rollback", target=run)
    if plan["conflicts"]:
        assert not apart, plan["conflicts"]
        assert (rig.refused("rollback", plan=plan["plan"]).code, state(real)) == (
            "conflict",
            before,
        )
        return "conflict"
    assert rig.call("rollback", plan=plan["plan"])["status"] == "recovered"
    assert state(real) == state(twin)
    logged = {what for (what,) in real.execute("SELECT what FROM audit").fetchall()}
    assert logged == {what for (what,) in twin.execute("SELECT what FROM audit").fetchall()}
    return "apart" if apart else "merged"


def play_with_migrations(db, other, seed):
    random, apart, rig = Random(seed), seed % 3 != 0, db.rig
    with closing(db.connect()) as real, closing(other.connect()) as twin:
        for each, connection in ((db, real), (other, twin)):
            each.clear()
            prepare(each)
            fill(connection)
        run = rig.begin()
        for _ in range(random.randrange(5, 11)):
            if (turn := random.random()) < 0.3:
                # The person's statement may not suit the schema that the agent has left.
                with suppress(Exception):
                    real.execute(sql := by_the_person(random, real, apart))
                    twin.execute(sql)
                continue
            script = [migration(random, db.engine)] * (turn < 0.8)
            script += [by_the_agent(random) for _ in range(random.randrange(turn >= 0.8, 3))]
            random.shuffle(script)
            try:
                assert db.migrate(";".join(script), run=run)["class"] == "reversible", script
            except ToolError as error:
                assert error.code == "rejected", error.text
    before = db.state()
    plan = rig.call("plan_rollback", target=run)
    if plan["conflicts"]:
        assert not apart, plan["conflicts"]
        assert (rig.refused("rollback", plan=plan["plan"]).code, db.state()) == ("conflict", before)
        return "conflict"
    assert rig.call("rollback", plan=plan["plan"])["status"] == "recovered"
    for each in (db, other):
        each.run("DROP TRIGGER stamp_team" + " ON team" * (db.engine == "postgresql"))
        each.run("UPDATE team SET updated_at = NULL")
    assert db.state() == other.state()
    return "recovered"


@contextmanager
def twin_of(db):
    if db.engine == "sqlite":
        yield Sqlite(db.rig.folder / "twin.db")
        return
    with db.server.database() as name:
        yield Postgres(db.server, name)


@pytest.mark.slow
def test_a_rollback_of_migrations_and_new_triggers_leaves_the_other_writers_work(db):
    endings = Counter()
    with twin_of(db) as other:
        for seed in seeds(5):
            try:
                endings[play_with_migrations(db, other, seed)] += 1
            except Exception as error:
                pytest.fail(f"Seed {seed}: {error!r}")
    assert endings["recovered"]


def test_a_rollback_leaves_exactly_the_other_writers_work_or_changes_nothing(db):
    with ExitStack() as stack:
        other = stack.enter_context(twin_of(db))
        prepare(db)
        prepare(other)
        real, twin = (stack.enter_context(closing(database.connect())) for database in (db, other))
        endings = Counter()
        for seed in seeds(9):
            try:
                endings[play(db, real, twin, seed)] += 1
            except Exception as error:
                pytest.fail(f"Seed {seed}: {error!r}")
    print(endings)
    assert endings.keys() == {"conflict", "apart", "merged"}
