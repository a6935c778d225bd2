"""What only PostgreSQL has: roles, its types, procedures, partitions and a network."""

import pytest

from counterfoil.tools.sql.postgres import adapter, snapshots
from counterfoil.tools.sql.postgres.session import Session
from tests.harness.databases import statement
from tests.harness.postgres import PASSWORD

TABLE = "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 10), (2, 20);"


def as_clerk(pg, grants):
    pg.run(grants)
    pg.url = pg.url_of("clerk")
    pg.attach(pg.rig)


def test_a_role_that_owns_nothing_can_write_and_undo(pg):
    as_clerk(pg, f"{TABLE} GRANT SELECT, INSERT, UPDATE, DELETE ON t TO clerk")
    before = pg.dump(), pg.schema()
    pg.execute("UPDATE t SET n = 0")
    done = pg.execute("DELETE FROM t WHERE id = 1")
    assert pg.schema() == before[1]
    pg.undo(done)
    assert (pg.dump(), pg.schema()) == before


@pytest.mark.parametrize(
    "sql",
    [
        "MERGE INTO t USING (VALUES (1), (2), (3)) s(id) ON t.id = s.id WHEN MATCHED AND n = 10 "
        "THEN DELETE WHEN MATCHED THEN UPDATE SET n = 0 WHEN NOT MATCHED THEN INSERT VALUES (3, 3)",
        "WITH gone AS (DELETE FROM t RETURNING *) INSERT INTO t SELECT id + 5, n FROM gone",
        "DO $$ BEGIN UPDATE t SET n = 1; UPDATE t SET n = 2; BEGIN DELETE FROM t; RAISE 'no'; "
        "EXCEPTION WHEN others THEN NULL; END; END $$",
        "UPDATE t SET n = length(set_config('search_path', 'nowhere', false))",
    ],
)
def test_any_statement_is_captured(pg, sql):
    pg.run(TABLE)
    before = pg.dump()
    done = pg.execute(sql)
    assert pg.dump() != before
    pg.undo(done)
    assert pg.dump() == before


def test_values_come_back_as_the_same_text(pg):
    values = (
        "'-0'::float8, 0.1::float4, 1.50::numeric, '\\x00ff'::bytea, "
        '\'{"b": 1,  "a": null}\'::json, '
        "'null'::jsonb, '[2:3]={a,NULL}'::text[], 'infinity'::timestamptz, now(), "
        "'1 year -2 sec'::interval, '[1,5)'::int4range, '(1.5,2)'::point, '', E'a\\\\\"\\n', true, "
        "'ab'::char(4), B'101', '1.2.3.4'::inet"
    )
    names = ", ".join(f"c{n}" for n in range(18))
    pg.run(f"CREATE TABLE t ({names}) AS SELECT {values}")
    pg.server.admin(f"ALTER DATABASE {pg.name} SET DateStyle = 'SQL, DMY'")
    before = pg.rows("SELECT t::text FROM t")
    pg.execute("UPDATE t SET c14 = false")
    pg.undo(pg.execute("DELETE FROM t"))
    assert pg.rows("SELECT t::text FROM t") == before


def test_a_statement_keeps_the_databases_time_zone_and_takes_lists(pg):
    pg.server.admin(f"ALTER DATABASE {pg.name} SET TimeZone = 'Asia/Tokyo'")
    pg.run("CREATE TABLE t (at timestamptz, tags text[], doc jsonb)")
    pg.execute("INSERT INTO t VALUES ('2026-01-01 09:00', $1, $2)", [['a"\\', None], [1, {"b": 2}]])
    assert pg.rows("SELECT (at AT TIME ZONE 'UTC')::text, tags, doc FROM t") == [
        ("2026-01-01 00:00:00", ['a"\\', None], [1, {"b": 2}])
    ]
    assert pg.query("SELECT doc ? 'b', 2 = ANY ($1), 1.10 FROM t", [[1, 2]]) == [
        [False, True, "1.10"]
    ]


def test_rows_that_move_between_partitions_go_back(pg):
    as_clerk(
        pg,
        "CREATE TABLE t (id int, zone int, PRIMARY KEY (id, zone)) PARTITION BY LIST (zone);"
        "CREATE TABLE a PARTITION OF t FOR VALUES IN (1);"
        "CREATE TABLE b PARTITION OF t FOR VALUES IN (2);"
        "INSERT INTO t VALUES (1, 1), (2, 2), (3, 2); GRANT ALL ON t TO clerk",
    )
    before = pg.dump()
    pg.undo(pg.execute("UPDATE t SET zone = 3 - zone WHERE id < 3"))
    assert pg.dump() == before


@pytest.mark.parametrize(
    ("grants", "sql", "why"),
    [
        ("TRUNCATE", "TRUNCATE t", "t cannot be saved"),
        ("ALL", "DO $$ BEGIN TRUNCATE t; END $$", "truncates"),
        ("ALL", "SELECT lo_create(0)", "large object"),
        ("INSERT", "INSERT INTO t VALUES (3, 3)", "cannot read"),
        ("SELECT, DELETE", "DELETE FROM t", "could not undo"),
    ],
)
def test_what_escapes_capture_is_not_called_reversible(pg, grants, sql, why):
    as_clerk(pg, f"{TABLE} GRANT {grants} ON t TO clerk")
    held = pg.execute(sql)
    assert (held["status"], held["class"]) == ("awaiting_approval", "irreversible")
    assert why in held["diff"]
    assert len(pg.dump()["t"]) == 2


def test_a_write_that_the_table_would_refuse_to_undo_is_not_called_reversible(pg):
    pg.run(f"{TABLE} ALTER TABLE t ADD ticket int GENERATED ALWAYS AS IDENTITY")
    assert pg.execute("UPDATE t SET ticket = DEFAULT")["class"] == "irreversible"
    pg.run("ALTER TABLE t DROP ticket")
    pg.trigger("kept", "DELETE", "t", "RAISE EXCEPTION 'append only'")
    assert "append only" in pg.execute("INSERT INTO t VALUES (3, 3)")["diff"]
    assert pg.execute("UPDATE t SET n = 0")["class"] == "reversible"


def test_setval_is_not_even_tried_before_a_person_agrees(pg):
    pg.run("CREATE SEQUENCE s")
    held = pg.execute("SELECT setval('s', 9)")
    assert (held["class"], pg.one("SELECT last_value FROM s")) == ("irreversible", 1)
    pg.rig.approve(held["draft"])
    assert pg.one("SELECT last_value FROM s") == 9


@pytest.mark.parametrize("key", ["id serial PRIMARY KEY, owner int", "owner int PRIMARY KEY"])
def test_a_row_that_a_trigger_makes_is_not_made_twice(pg, key):
    pg.run(f"CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE profile ({key}, bio text)")
    pg.run("ALTER TABLE profile ADD FOREIGN KEY (owner) REFERENCES t ON DELETE CASCADE")
    pg.trigger("welcome", "INSERT", "t", "INSERT INTO profile (owner) VALUES (new.id)")
    pg.run("INSERT INTO t VALUES (1); UPDATE profile SET bio = 'mine'")
    before = pg.dump()
    pg.undo(pg.execute("DELETE FROM t"))
    assert pg.dump() == before


def test_a_counter_that_only_the_undo_would_move_is_left_as_it_is(pg):
    pg.run(f"{TABLE} CREATE TABLE ever (id int PRIMARY KEY, n int); INSERT INTO ever VALUES (1, 2)")
    pg.trigger("counted", "INSERT", "t", "UPDATE ever SET n = n + 1")
    before = pg.dump()
    pg.undo(pg.execute("DELETE FROM t"))
    assert pg.dump() == before


def test_a_dropped_table_gets_back_its_grants_comments_and_identity(pg):
    pg.run("""
        CREATE SCHEMA "My Shop"; CREATE TYPE mood AS ENUM ('ok');
        CREATE TABLE "My Shop"."T t" (
          id bigint GENERATED ALWAYS AS IDENTITY (START 5) PRIMARY KEY,
          r text COLLATE "POSIX" CHECK (r <> ''), m mood, up int GENERATED ALWAYS AS (1) STORED
        ) WITH (fillfactor = 70);
        INSERT INTO "My Shop"."T t" (r) VALUES ('x');
        COMMENT ON COLUMN "My Shop"."T t".r IS 'it''s';
        GRANT SELECT, UPDATE (r) ON "My Shop"."T t" TO clerk
    """)
    before = pg.schema()
    pg.undo(pg.migrate('DROP TABLE "My Shop"."T t"'))
    assert (pg.schema(), pg.one('SELECT id FROM "My Shop"."T t"')) == (before, 5)


def test_a_row_committed_just_before_a_drop_is_saved_too(pg, monkeypatch):
    pg.run(TABLE)
    real, late = adapter.PostgresAdapter.begin, ["INSERT INTO t VALUES (3, 30)"]

    def begin(self, *, admitted):
        real(self, admitted=admitted)
        while admitted and late:
            pg.run(late.pop())

    monkeypatch.setattr(adapter.PostgresAdapter, "begin", begin)
    pg.undo(pg.migrate("DROP TABLE t"))
    assert len(pg.dump()["t"]) == 3


def test_a_large_table_is_scanned_only_when_the_plan_does_not_explain_the_counts(pg, monkeypatch):
    pg.run(
        "CREATE TABLE t (id int PRIMARY KEY, n int, pad text); CREATE INDEX ON t (n);"
        "INSERT INTO t SELECT i, i, repeat('x', 500) FROM generate_series(1, 5000) i; ANALYZE t"
    )
    before, searched, real = pg.dump(), [], snapshots.Comparison._search
    monkeypatch.setattr(
        snapshots.Comparison,
        "_search",
        lambda *args, **how: searched.append(args[1]) or real(*args, **how),
    )
    done = pg.rig.commit(
        statement("UPDATE t SET n = 0 WHERE id = ?", [7]),
        statement("UPDATE t SET n = -1 WHERE n = 8"),
        statement(
            "INSERT INTO t VALUES (9000, 1, 'x'), (7, 1, 'x') ON CONFLICT (id) DO UPDATE SET n = 3"
        ),
        statement("DELETE FROM t WHERE id IN (7, 20)"),
    )
    pg.undo(done)
    assert ("true" in searched, pg.dump()) == (False, before)
    pg.trigger("spread", "UPDATE OF n", "t", "UPDATE t SET pad = '' WHERE id = 4000")
    done = pg.execute("UPDATE t SET n = 0 WHERE id = 7")
    assert ("true" in searched, done["result"]["changed"]) == (True, 2)


@pytest.mark.parametrize(
    "wrong",
    [("/shop", "/missing"), ("agent:", "nobody:"), ("@", "@x@"), ("@", "/x@"), ("@", "%zz@")],
)
def test_the_password_shows_nowhere(pg, monkeypatch, wrong):
    pg.run(TABLE)
    rig, good = pg.rig, pg.url
    monkeypatch.setenv("SHOP_URL", good)
    pg.url = "${SHOP_URL}"
    pg.attach(rig).execute("DELETE FROM t")
    rig.restart()
    monkeypatch.setenv("SHOP_URL", good.replace(*wrong))
    said = rig.cli("check", "--config", rig.config, exits=1).output
    said += rig.cli("rollback", "last", "--yes", exits=3).output
    assert PASSWORD not in said
    assert not any(PASSWORD.encode() in f.read_bytes() for f in rig.state.rglob("*") if f.is_file())
    monkeypatch.delenv("SHOP_URL")
    assert "missing_secret" in rig.cli("rollback", "last", "--yes", exits=3).output
    monkeypatch.setenv("SHOP_URL", good)
    rig.configure("")
    assert "wrong_backend" in rig.cli("rollback", "last", "--yes", exits=3).output
    pg.attach(rig)
    rig.cli("rollback", "last", "--yes")
    assert len(pg.dump()["t"]) == 2


def test_a_row_inserted_through_a_view_is_not_taken_for_a_log(pg):
    pg.run(
        f"{TABLE} CREATE VIEW v AS SELECT * FROM t; CREATE TABLE child (t int REFERENCES t);"
        "CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS "
        "$$ BEGIN INSERT INTO t VALUES (new.id); RETURN new; END $$;"
        "CREATE TRIGGER f INSTEAD OF INSERT ON v FOR EACH ROW EXECUTE FUNCTION f()"
    )
    done = pg.execute("INSERT INTO v VALUES (3)")
    pg.run("INSERT INTO child VALUES (3)")
    assert "child" in pg.conflict(done)


@pytest.mark.parametrize(
    "obstacle",
    [
        "ALTER TABLE t ADD CHECK (n <> 10) NOT VALID",
        "CREATE RULE r AS ON INSERT TO t DO ALSO NOTIFY t",
    ],
)
def test_a_row_that_its_table_would_refuse_again_is_not_called_reversible(pg, obstacle):
    pg.run(TABLE + obstacle)
    pg.undo(pg.execute("UPDATE t SET n = 0 WHERE id = 2"))
    assert "trial of its undo" in pg.execute("DELETE FROM t WHERE id = 1")["diff"]
    assert pg.dump() == {"t": [(1, 10), (2, 20)]}


def test_a_migration_that_calls_setval_is_not_tried_either(pg):
    pg.run("CREATE SEQUENCE s")
    held = pg.execute("CREATE TABLE t AS SELECT setval('s', 9)")
    assert (held["class"], pg.one("SELECT last_value FROM s")) == ("irreversible", 1)


def test_rows_that_each_changed_in_other_columns_go_back_in_one_update(pg, monkeypatch):
    bits = ", ".join(f"n >> {bit} & 1 AS c{bit}" for bit in range(3))
    pg.run(f"CREATE TABLE t AS SELECT n, {bits} FROM generate_series(0, 7) n")
    pg.run("ALTER TABLE t ADD PRIMARY KEY (n)")
    before = pg.dump()
    done = pg.execute("UPDATE t SET c0 = 0, c1 = 0, c2 = 0")
    sent, real = [], Session.run
    monkeypatch.setattr(Session, "run", lambda *given: sent.append(given[1]) or real(*given))
    pg.undo(done)
    assert pg.dump() == before
    assert max(sql.count("UPDATE ONLY") for sql in sent) == 1


def test_a_missing_privilege_is_left_to_the_person(pg):
    as_clerk(pg, "CREATE TABLE t (id serial PRIMARY KEY); GRANT ALL ON t TO clerk")
    told = pg.rig.refused("sql_execute", sql="INSERT INTO t DEFAULT VALUES").text
    assert "t_id_seq" in told and "Tell the person" in told
    pg.run("GRANT USAGE ON t_id_seq TO clerk")
    before = pg.dump()
    pg.undo(pg.execute("INSERT INTO t DEFAULT VALUES"))
    assert pg.dump() == before
