"""`sql_query` and `sql_schema`, parameters, values and limits."""

import json

import pytest

TABLE = "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 10), (2, 20)"
ENDLESS = "WITH RECURSIVE s(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM s)"


def test_a_query_cannot_write(db, monkeypatch):
    monkeypatch.chdir(db.rig.root)
    db.run(TABLE + "; CREATE SEQUENCE s" * (db.engine == "postgresql"))
    before = db.dump()
    for sql in (
        "COMMIT; DELETE FROM t",
        "WITH q AS (SELECT 2) UPDATE t SET n=0",
        "WITH q AS (DELETE FROM t RETURNING 1) SELECT * FROM q",
        "PRAGMA user_version=7",
        "PRAGMA query_only(0)",
        "VACUUM INTO 'x'",
        "ATTACH 'x' AS x",
        "SELECT setval('s',9)",
        "SELECT nextval('s')",
        "SELECT 1; DELETE FROM t",
        "SELECT * INTO copy FROM t",
        "EXPLAIN ANALYZE DELETE FROM t",
        "CREATE TEMP TABLE x (n int)",
    ):
        assert db.rig.refused("sql_query", sql=sql).code == "rejected", sql
    assert (db.dump(), list(db.rig.root.iterdir())) == (before, [])
    assert (
        db.one("PRAGMA user_version" if db.engine == "sqlite" else "SELECT nextval('s') - 1") == 0
    )


def test_every_ordinary_read_runs(db):
    db.run(TABLE)
    for sql, rows in {
        f"{ENDLESS} SELECT i FROM s LIMIT 2": [[1], [2]],
        "SELECT sum(n) OVER (ORDER BY id ROWS BETWEEN 1 PRECEDING AND CURRENT ROW) FROM t": [
            [10],
            [30],
        ],
        "SELECT 'drop; it', 'setval(', '100%', ':x ?'": [["drop; it", "setval(", "100%", ":x ?"]],
        "select 1 ; ; -- done": [[1]],
        '\ufeff-- why\r\n/* and; how */ SELECT n AS "up;date" FROM t WHERE id = 1': [[10]],
        "VALUES (1, NULL)": [[1, None]],
    }.items():
        assert db.query(sql) == rows
    assert db.query("EXPLAIN SELECT * FROM t")
    assert db.query("PRAGMA table_info(t)" if db.engine == "sqlite" else "SHOW server_version")
    empty = db.rig.call("sql_query", sql="SELECT id, n AS m FROM t WHERE id = 0")
    assert empty == {"columns": ["id", "m"], "rows": [], "truncated": False}


@pytest.mark.parametrize(
    ("where", "params"),
    [
        ("id = ? AND n = ?", [2, 20]),
        ("n = $2 AND id = $1", [2, 20]),
        ("id = %s AND n = %s", [2, 20]),
        ("n = :n AND id = :id AND :n > 0", {"id": 2, "n": 20}),
        ("id = %(id)s", {"id": 2}),
    ],
)
def test_any_drivers_placeholders_work(db, where, params):
    db.run(TABLE)
    assert db.query(f"SELECT id, '?%s$1:id' FROM t WHERE {where}", params) == [[2, "?%s$1:id"]]


def test_parameters_are_counted_and_stay_text(db):
    db.run("CREATE TABLE t (body text)")
    error = db.rig.refused("sql_execute", sql="INSERT INTO t VALUES (?)", params=[1, 2])
    assert error.code == "invalid_arguments"
    text = "'); DROP TABLE t; -- \\ \" 資料 $1"
    db.execute("INSERT INTO t VALUES (?)", [text])
    assert db.rows("SELECT * FROM t") == [(text,)]


def test_values_survive_a_client_whose_numbers_are_doubles(db):
    binary = "blob" if db.engine == "sqlite" else "bytea"
    db.run(f"CREATE TABLE t (big bigint, small int, real double precision, data {binary}, no text)")
    row = ["9007199254740993", 7, 0.1 + 0.2, {"base64": "AP8="}, None]
    db.execute("INSERT INTO t VALUES (?, ?, ?, ?, ?)", row)
    assert db.rows("SELECT big, data FROM t") == [(2**53 + 1, b"\0\xff")]
    text = db.rig.raw("sql_query", sql="SELECT * FROM t").content[0].text
    assert json.loads(text, parse_int=float)["rows"] == [row]
    infinity = "9e999" if db.engine == "sqlite" else "'Infinity'::float8"
    assert db.query(f"SELECT {infinity}") == [["Infinity"]]


def test_rows_are_capped_with_a_note(db):
    db.attach(db.rig, "max_rows = 3")
    capped = db.rig.call("sql_query", sql=f"{ENDLESS} SELECT i FROM s")
    assert (capped["rows"], capped["truncated"]) == ([[1], [2], [3]], True)
    assert "first 3 rows" in capped["note"]
    assert not db.rig.call("sql_query", sql=f"{ENDLESS} SELECT i FROM s LIMIT 3")["truncated"]
    long = db.rig.raw("sql_query", sql="SELECT ?", params=["x" * 100_000])
    assert len(long.content[0].text) < 25_000
    assert "cut" in long.structured_content["note"]


def test_the_time_limit_cancels_inside_the_database_and_leaves_no_lock(db):
    db.attach(db.rig, "timeout = '200ms'").run(TABLE)
    slow = f"({ENDLESS} SELECT count(*) FROM s)"
    assert db.rig.refused("sql_query", sql=f"SELECT {slow}").code == "timeout"
    error = db.rig.refused(
        "sql_execute", sql=f"UPDATE t SET n = CASE id WHEN 1 THEN 0 ELSE {slow} END"
    )
    assert error.code == "timeout"
    db.run("UPDATE t SET n = n + 1")
    assert db.dump()["t"] == [(1, 11), (2, 21)]


def test_an_error_gives_the_databases_message(db):
    db.run(TABLE)
    assert "nope" in db.rig.refused("sql_query", sql="SELECT nope FROM t").text
    assert "unique" in db.rig.refused("sql_execute", sql="UPDATE t SET id = 1").text.lower()
    assert db.rig.refused("sql_execute", sql=" -- nothing ").code == "invalid_arguments"
    assert (
        db.rig.refused("sql_execute", sql="DELETE FROM t\0 WHERE id = 1").code
        == "invalid_arguments"
    )
    assert len(db.dump()["t"]) == 2


def test_the_schema_names_columns_keys_and_all_that_hangs_on_a_table(db):
    db.run(f"{TABLE}; CREATE TABLE u (t int REFERENCES t); CREATE VIEW v AS SELECT n FROM t")
    db.run("CREATE INDEX by_n ON t (n)")
    schema = db.rig.call("sql_schema")
    t, u, v = schema["tables"]
    assert (schema["engine"], t["key"], u["key"], v["kind"]) == (db.engine, ["id"], [], "view")
    assert [column["name"] for column in t["columns"]] == ["id", "n"]
    assert "by_n" in t["definition"]
    assert "REFERENCES t" in u["definition"]
    assert db.rig.call("sql_schema", table="U")["tables"] == [u]
    assert db.rig.refused("sql_schema", table="tt").code == "not_found"


def test_a_large_schema_still_names_every_table(lite):
    lite.run("".join(f"CREATE TABLE table_{n} (first text, second text);" for n in range(300)))
    result = lite.rig.raw("sql_schema")
    assert len(result.content[0].text) < 25_000
    assert len(result.structured_content["tables"] + result.structured_content["more"]) == 300


def test_no_result_outgrows_what_a_client_takes(lite):
    lite.run(f"CREATE TABLE wide ({', '.join(f'c{n:050}' for n in range(900))})")
    lite.run("".join(f"CREATE TABLE t{n:0200} (n);" for n in range(130)))
    for tool, arguments in (
        ("sql_query", {"sql": "SELECT * FROM wide"}),
        ("sql_query", {"sql": f"SELECT '{'x' * 40_000}'"}),
        ("sql_query", {"sql": "SELECT ?, zeroblob(50000)", "params": ['"\x01' * 20_000]}),
        ("sql_schema", {}),
        ("sql_schema", {"table": "wide"}),
    ):
        result = lite.rig.raw(tool, **arguments)
        assert len(result.content[0].text) < 21_000
        assert result.structured_content["note"]


def test_a_placeholder_needs_no_space_before_it(db):
    assert db.query("SELECT 1 LIMIT?", [0]) == []
