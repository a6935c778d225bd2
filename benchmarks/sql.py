"""Capturing and undoing rows, against the plain statement and against a larger database.

The plain statement runs in this process, on a copy of the database, and commits. Ours is a call
over stdio. The table has three columns and an integer key. One without a key, or with a COLLATE or
ON CONFLICT clause, or that others have edited since, is undone row by row and more slowly.

PostgreSQL runs on loopback with `fsync` on. Version 0.1.0 serves the same table, and the two take
turns. While four ALTERs are staged, another session reads one row in a loop; "in use" adds an open
transaction that has read the table.

A column's time covers `sql_execute`, `plan_rollback` and `rollback`. The copy takes the key too,
and is committed and synced on an open connection. By hand is two transactions: copy and drop, then
add, update and drop the copy.
"""

import sqlite3
import tarfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.bench import Figure, carry_out, counterfoil, peak_mebibytes, timed
from tests.harness import postgres
from tests.harness.databases import Postgres, Sqlite, statement

ROWS = 100_000
ROUNDS = 7
CALLS = 60
TABLE = "CREATE TABLE t (id INTEGER PRIMARY KEY, n int, name text)"
COPY = "CREATE TABLE copy AS SELECT id, name FROM t"
BY_HAND = (
    f"{COPY}; ALTER TABLE t DROP name",
    "ALTER TABLE t ADD name text;"
    "UPDATE t SET name = copy.name FROM copy WHERE copy.id = t.id; DROP TABLE copy",
)
BULK = {
    "UPDATE": "UPDATE t SET n = n + 1",
    "DELETE": "DELETE FROM t WHERE n >= 0",
}


@contextmanager
def serving(folder, db, settings="", **options):
    folder.mkdir()
    database = f"[databases.shop]\nurl = '{db.url}'\ntimeout = '5m'"
    (folder / "config.toml").write_text(f"{database}\n{settings}")
    with counterfoil(folder, **options) as server:
        yield server


def _filled(path, rows, width):
    db = Sqlite(path)
    db.run(
        f"{TABLE}; WITH RECURSIVE s(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM s WHERE i < {rows})"
        f" INSERT INTO t SELECT i, i, hex(randomblob({width // 2})) FROM s"
    )
    return db


def measure_sqlite(folder):
    yield from _bulk(folder)
    yield from _one_row(folder)
    yield from _growing_draft(folder / "draft", Sqlite(folder / "draft.db"), "SQLite")
    yield from _runaway(folder / "runaway", Sqlite(folder / "runaway.db"))


def _growing_draft(folder, db, name):
    def build(sql, steps):
        draft = {}
        for number in range(steps):
            step = statement(sql, [f"{number}@example.com"])
            draft = {"draft": server.call("stage_draft", steps=[step], **draft)["draft"]}

    for table in ("people", "noted", "members", "audit"):
        unique = "" if table == "audit" else "UNIQUE"
        db.run(f"CREATE TABLE {table} (id {db.serial}, mail text {unique}, plan text)")
    db.trigger("noting", "INSERT", "noted", "INSERT INTO audit (mail) VALUES (NEW.mail)")
    members = ", ".join(f"('{number}@example.com')" for number in range(200))
    db.run(f"INSERT INTO members (mail) VALUES {members}")
    shapes = {
        "INSERTs": "INSERT INTO people (mail) VALUES (?)",
        "INSERTs with a trigger": "INSERT INTO noted (mail) VALUES (?)",
        "UPDATEs by key": "UPDATE members SET plan = 'pro' WHERE mail = ?",
    }
    with serving(folder, db) as server:
        for shape, sql in shapes.items():
            rounds = [[timed(build, sql, steps)[0] for steps in (200, 20)] for _ in range(3)]
            long, short = map(median, zip(*rounds, strict=True))
            title = f"{name}, a draft of 200 {shape}, a call for each / of 20"
            yield Figure.ratio(title, long, short, 15)


def _runaway(folder, db):
    db.run(TABLE)
    for name, first, following in (("An endless", 1, "x + 1"), ("A doubling", "'x'", "x || x")):
        rows = f"WITH RECURSIVE s(x) AS (SELECT {first} UNION ALL SELECT {following} FROM s)"
        with serving(folder.with_name(name), db) as server:
            call = server.start("sql_execute", sql=f"{rows} INSERT INTO t (name) SELECT x FROM s")
            assert "error[too_large]" in str(server.reply_to(call))
            peak = peak_mebibytes(server)
        yield Figure(f"{name} INSERT on SQLite: peak resident until refused", peak, " MiB", 300)


def _bulk(folder):
    db, peak = _filled(folder / "bulk.db", ROWS, 40), 0
    original = db.dump()
    for verb, sql in BULK.items():
        rounds = []
        with serving(folder / verb, db) as server:
            for _ in range(ROUNDS):
                (folder / "plain.db").write_bytes(db.path.read_bytes())
                # Written through first, so that the plain statement's sync does not pay for it.
                with closing(sqlite3.connect(folder / "plain.db", isolation_level=None)) as plain:
                    plain.execute("PRAGMA user_version = 1")
                    bare, _ = timed(plain.execute, sql)
                run = server.call("begin_run", goal=verb)["run"]
                capturing, done = timed(server.call, "sql_execute", sql=sql, run=run)
                assert done["result"]["changed"] == ROWS
                planning, plan = timed(server.call, "plan_rollback", target=run)
                undoing, _ = timed(carry_out, server, plan["plan"])
                rounds.append((bare, capturing, undoing, planning + undoing))
            peak = max(peak, peak_mebibytes(server))
        assert db.dump() == original
        bare, capturing, undoing, both = map(median, zip(*rounds, strict=True))
        name = f"SQLite, {verb} of {ROWS:,} rows"
        yield Figure.ratio(f"{name}: capture / plain", capturing, bare, 4.5, 3)
        yield Figure.ratio(f"{name}: `rollback` / plain", undoing, bare, 4, 3)
        yield Figure.ratio("The same with `plan_rollback`", both, bare, 4.5, 3)
    yield Figure("Peak resident during those", peak, " MiB", 300)


def _one_row(folder):
    small, large = _filled(folder / "mb.db", 1000, 1000), _filled(folder / "gb.db", 10**6, 1000)
    assert large.path.stat().st_size > 10**9
    with serving(folder / "mb", small) as one, serving(folder / "gb", large) as other:
        little, big = _interleaved([one, other], "UPDATE t SET n = n + 1 WHERE id = ?")
    name = "SQLite, one-row update in 1 GB / in 1 MB"
    yield Figure.ratio(f"{name}: time", big, little, 1.25)
    little, big = (_ledger_bytes(folder / each) / CALLS for each in ("mb", "gb"))
    yield Figure(
        f"{name}: ledger space", big / little, "x", 1.25, f"{big:,.0f} / {little:,.0f} bytes"
    )


def _interleaved(servers, sql, calls=CALLS):
    """Each server's median time for a statement that changes one row."""
    times = [[] for _ in servers]
    for number in range(1, calls + 1):
        for server, own in zip(servers, times, strict=True):
            seconds, done = timed(server.call, "sql_execute", sql=sql, params=[number * 13])
            assert done["result"]["changed"] == 1
            own.append(seconds)
    return [median(each) for each in times]


def _ledger_bytes(folder):
    with closing(sqlite3.connect(folder / "state/ledger.sqlite3")) as ledger:
        return ledger.execute("SELECT sum(size) FROM payloads").fetchone()[0]


def measure_postgres(folder):
    with postgres.serving(durable=True) as database, ExitStack() as stack:
        empty = Postgres(database, stack.enter_context(database.database()))
        yield from _against_the_release(folder, empty)
        yield from _growing_draft(folder / "draft", empty, "PostgreSQL")
        servers = {}
        for rows in (10_000, 1_000_000, 5_000_000):
            db = Postgres(database, stack.enter_context(database.database()))
            db.run(TABLE)
            db.run(f"INSERT INTO t SELECT i, i, md5(i::text) FROM generate_series(1, {rows}) i")
            db.run("VACUUM ANALYZE")
            servers[rows] = stack.enter_context(serving(folder / str(rows), db))
        for how, column, calls, limit in (
            ("its key", "id", CALLS, 1.5),
            ("no index", "n", 5, None),
        ):
            sql = f"UPDATE t SET name = 'by {column}' WHERE {column} = ?"
            base, *larger = _interleaved(list(servers.values()), sql, calls)
            for rows, seconds in zip(list(servers)[1:], larger, strict=True):
                name = f"PostgreSQL, one-row update by {how}, in {rows:,} rows / in 10,000"
                yield Figure.ratio(name, seconds, base, limit)
        yield from _previews(servers[5_000_000], db)


def _against_the_release(folder, db):
    with tarfile.open(Path(__file__).parents[1] / "tests/release/package-1.tar.xz") as tar:
        tar.extractall(released := folder / "released", filter="data")
    db.run(f"{TABLE}; INSERT INTO t SELECT i, i, md5(i::text) FROM generate_series(1, 10000) i")
    db.run("VACUUM ANALYZE")
    sql = "UPDATE t SET n = n + 1 WHERE id = %s"
    with serving(folder / "new", db) as new, serving(folder / "old", db, cwd=released) as old:
        # Not call by call: the release's closed connections are still exiting when it answers.
        rounds = [[_interleaved([it], sql, 20)[0] for it in (new, old)] for _ in range(ROUNDS)]
    now, then = map(median, zip(*rounds, strict=True))
    with db.connect() as connection:
        plain = median(timed(connection.execute, sql, [row])[0] for row in range(1, CALLS + 1))
    yield Figure.ratio("PostgreSQL, one-row update / in version 0.1.0", now, then, 0.5)
    yield Figure.ratio("The same / the plain statement", now, plain)


def measure_migrations(folder):
    yield from _dropped_column(folder / "sqlite", _filled(folder / "column.db", ROWS, 32), "SQLite")
    with postgres.serving(durable=True) as database, database.database() as name:
        db = Postgres(database, name)
        db.run(TABLE)
        db.run(f"INSERT INTO t SELECT i, i, md5(i::text) FROM generate_series(1, {ROWS}) i")
        yield from _dropped_column(folder / "postgres", db, "PostgreSQL")


def _dropped_column(folder, db, name):
    """A column is dropped and restored, against a copy of it through the server and without."""
    rounds = []
    original = db.rows("SELECT id, name FROM t ORDER BY id")

    def drop_and_restore():
        own = server.call("begin_run", goal="Drop a column")["run"]
        done = server.call("sql_execute", sql="ALTER TABLE t DROP COLUMN name", run=own)
        assert (done["status"], done["class"]) == ("applied", "reversible")
        carry_out(server, server.call("plan_rollback", target=own)["plan"])

    def by_hand():
        for transaction in BY_HAND:
            run(f"BEGIN; {transaction}; COMMIT")

    allowed = "[[policy]]\ntool = 'sql_execute'\nthen = 'allow'"
    with serving(folder, db, settings=allowed) as server, closing(db.connect()) as person:
        run = person.executescript if db.engine == "sqlite" else person.execute
        if db.engine == "sqlite":
            # The tests' connections do not sync.
            run("PRAGMA synchronous = FULL")
        works = (partial(run, COPY), partial(server.call, "sql_execute", sql=COPY))
        for _ in range(5):
            rounds.append([])
            for work in (*works, by_hand, drop_and_restore):
                # Each starts from a compact table, with nothing of the last left to write.
                run("DROP TABLE IF EXISTS copy")
                run("VACUUM" if db.engine == "sqlite" else "VACUUM FULL ANALYZE t")
                rounds[-1].append(timed(work)[0])
        peak = peak_mebibytes(server)
    assert db.rows("SELECT id, name FROM t ORDER BY id") == original
    plain, served, floor, both = map(median, zip(*rounds, strict=True))
    title = f"{name}, dropping and restoring a column of {ROWS:,} rows"
    yield Figure.ratio(f"{title} / copying it with `sql_execute`", both, served, 5)
    yield Figure.ratio("The same / copying it without Counterfoil", both, plain, 5)
    yield Figure.ratio("The same / copying, dropping and restoring it by hand", both, floor)
    yield Figure.ratio("The floor: that work by hand / the copy alone", floor, plain)
    yield Figure("Peak resident during those", peak, " MiB", 300)


def _previews(server, db):
    """How long a reader is held up while changes to its table are staged, and never allowed."""

    def stage():
        for sql in (
            "ALTER TABLE t ADD m int",
            "ALTER TABLE t ALTER n TYPE bigint",
            "ALTER TABLE t ALTER n SET NOT NULL",
            "ALTER TABLE t DROP name",
        ):
            server.call("stage_draft", steps=[statement(sql), statement("UPDATE t SET n = 0")])

    with db.connect() as reader, db.connect() as other, ThreadPoolExecutor() as pool:
        for name, surrounding in (("alone", nullcontext()), ("in use", other.transaction())):
            with surrounding:
                other.execute("SELECT FROM t LIMIT 1")
                staging, longest = pool.submit(stage), 0
                while not staging.done():
                    longest = max(longest, timed(reader.execute, "SELECT FROM t WHERE id = 1")[0])
                staging.result()
            what = f"PostgreSQL, previews of ALTER on 5,000,000 rows, {name}: longest read"
            yield Figure(what, longest, " s", 1.5)
