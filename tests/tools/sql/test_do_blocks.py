"""A DO block that only changes the schema is undone like the commands in it."""

import pytest

from counterfoil.tools.sql import adapter
from counterfoil.tools.sql.postgres import slow_ddl
from tests.harness.databases import statement
from tests.tools.sql.test_ordinary_ddl import DESTROYS, WIDENS, there_and_back

SHOP = """
CREATE TABLE users (id int PRIMARY KEY, name text, score numeric(6, 2));
CREATE TABLE orders (id int PRIMARY KEY, buyer int);
INSERT INTO users VALUES (1, 'a', 1.25), (2, 'b', 2); INSERT INTO orders VALUES (1, 1);
CREATE SEQUENCE calls;
CREATE FUNCTION ring() RETURNS bool LANGUAGE sql AS $$ SELECT setval('calls', 9) > 0 $$;
CREATE FUNCTION ringing() RETURNS trigger LANGUAGE plpgsql AS
  $$ BEGIN PERFORM ring(); RETURN new; END $$;
CREATE FUNCTION order_one() RETURNS void LANGUAGE sql AS 'INSERT INTO orders VALUES (2, 1)';
"""
NEW_TYPE = "CREATE TYPE role AS ENUM ('admin'); EXCEPTION WHEN duplicate_object THEN null"
TRIGGER = "CREATE TRIGGER r BEFORE INSERT ON orders FOR EACH ROW EXECUTE FUNCTION ringing()"
HAS_NAME = "EXISTS (SELECT FROM information_schema.columns WHERE column_name = 'name')"
BODIES = {
    NEW_TYPE: "",
    "ALTER TABLE orders ADD CONSTRAINT own FOREIGN KEY (buyer) REFERENCES public.users(id) "
    "ON DELETE cascade ON UPDATE no action; EXCEPTION WHEN duplicate_object THEN null": "",
    f"IF {HAS_NAME} THEN ALTER TABLE users RENAME name TO called; END IF": "",
    f"IF {HAS_NAME} THEN ALTER TABLE users DROP name; ELSE DROP TABLE orders; END IF": DESTROYS,
    f"{TRIGGER}; EXECUTE 'CREATE POLICY own ON users FOR UPDATE USING (id = 1);'": WIDENS,
    "CREATE TABLE open (n int); GRANT SELECT ON open TO clerk": WIDENS,
}


def block(body):
    return f"DO $$ BEGIN\n  {body};\nEND $$;"


@pytest.mark.slow
def test_it_is_undone_and_redone_and_asks_as_its_commands_would(pg):
    pg.run(SHOP)
    for body, asks in BODIES.items():
        there_and_back(pg, block(body), asks)


def test_what_it_found_in_place_is_not_taken_away_by_its_undo(pg):
    pg.run(SHOP + block(NEW_TYPE))
    before = pg.state()
    done = pg.execute(f"{block(NEW_TYPE)} ALTER TABLE users ADD role role")
    assert (done["status"], done["class"]) == ("applied", "reversible")
    pg.undo(done)
    assert pg.state() == before


def test_code_that_it_could_reach_by_its_own_changes_is_not_run_for_a_preview(pg):
    pg.run(f"{SHOP} CREATE POLICY p ON users USING (ring())")
    for body in (
        f"{TRIGGER}; INSERT INTO orders VALUES (2, 1)",
        f"{TRIGGER}; PERFORM order_one()",
        f"{TRIGGER}; EXECUTE 'DROP TABLE users; INSERT INTO orders VALUES (2, 1)'",
        f"{TRIGGER}; CREATE TABLE t AS WITH s AS (INSERT INTO orders VALUES (2, 1)) SELECT 1",
        "CREATE VIEW v AS SELECT ring(); PERFORM * FROM v",
        "ALTER TABLE users ADD b bool DEFAULT ring()",
        "IF ring() THEN DROP TABLE orders; END IF",
        "ALTER TABLE users ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY; PERFORM FROM users",
    ):
        assert pg.rig.stage(statement(block(body)))["needs_approval"], body
        assert not pg.one("SELECT is_called FROM calls"), body


@pytest.mark.parametrize(
    "body",
    [
        "ALTER TABLE users RENAME name TO called; ALTER TABLE users ALTER score TYPE numeric(6, 2) "
        "USING 0",
        "IF nextval('calls') % 2 = 1 THEN ALTER TABLE users ALTER score TYPE numeric(6, 2) USING 0;"
        "ELSE ALTER TABLE orders ALTER buyer TYPE int USING 0; END IF",
    ],
)
def test_it_is_irreversible_if_it_may_destroy_what_was_not_saved(pg, body):
    pg.run(SHOP)
    before = pg.state()
    assert (pg.execute(block(body))["class"], pg.state()) == ("irreversible", before)


def test_it_does_not_take_a_previews_short_wait_for_a_reason_to_skip_its_work(pg, monkeypatch):
    pg.run(SHOP)
    monkeypatch.setattr(adapter, "BRIEF_WAIT_SECONDS", 0.01)
    with pg.connect() as reader:
        reader.execute("BEGIN; TABLE users")
        call = pg.rig.start(
            "sql_execute", sql=block("ALTER TABLE users ADD n int; EXCEPTION WHEN others THEN null")
        )
        waiting = "SELECT count(*) FROM pg_locks WHERE waitstart < now() - interval '0.1s'"
        while not (call.done() or pg.one(waiting)):
            pass
    assert "the column users.n is added" in call.result()["summary"]


def test_it_rewrites_a_large_table_only_after_a_yes(pg, monkeypatch):
    monkeypatch.setattr(slow_ddl, "_SCANNED_BYTES", 0)
    pg.run(SHOP)
    before = pg.state()
    caught = "BEGIN ALTER TABLE users ADD name text; EXCEPTION WHEN duplicate_column THEN null; END"
    held = pg.migrate(block(f"{caught}; ALTER TABLE users ALTER score TYPE int"))
    assert "it rewrites users" in held["diff"] and "may round or cut 2 values" in held["asked"]
    pg.undo(held)
    assert pg.state() == before


@pytest.mark.parametrize("other", ["NULL", "ALTER TABLE users ADD n int"])
def test_its_notification_waits_for_a_yes_as_a_statements_does(pg, other):
    pg.run(SHOP)
    held = pg.execute(block(f"{other}; NOTIFY pgrst, 'reload schema'"))
    assert held["class"] == "irreversible" and "NOTIFY" in held["approval_reasons"][0]
