"""A database of parents and their children, in SQLite or in PostgreSQL."""

import sqlite3
from collections import Counter
from contextlib import ExitStack, suppress

from simulator.places import Place
from simulator.places.lossy import Lossy

_TABLES = """
CREATE TABLE parents (id integer PRIMARY KEY, a text, b text);
CREATE TABLE children (id {key}, parent integer REFERENCES parents ON DELETE CASCADE, note text);
INSERT INTO parents VALUES (1, 'base', 'base'), (2, 'base', 'base');
INSERT INTO children (parent, note) VALUES (1, 'first'), (1, 'second'), (2, 'third');
"""
_NOTE = "INSERT INTO children (parent, note) VALUES (new.id, new.a);"
_TRIGGER = "CREATE TRIGGER noting AFTER UPDATE OF a ON parents FOR EACH ROW"
TRIGGER = ("rows", "schema", "noting")
"""While this is there, each update of a parent's `a` gives it a child."""
SQL = {
    "sqlite": {"create": f"{_TRIGGER} BEGIN {_NOTE} END", "drop": "DROP TRIGGER noting"},
    "postgres": {
        "create": f"{_TRIGGER} EXECUTE FUNCTION note()",
        "drop": "DROP TRIGGER noting ON parents",
    },
}
"""By engine, the statements for that trigger."""
ENGINE = ("rows", "engine")


class _Database(Place):
    def attempt(self, sql):
        """The colleague's statement may name a row or a column that is gone."""
        with suppress(self._refusal):
            self._db.execute(sql)

    def cells(self):
        parents = self._db.execute("SELECT * FROM parents")
        columns = [each[0] for each in parents.description][1:]
        names = [name for (name,) in self._db.execute(self._objects)]
        found = {ENGINE: self.engine, **{("rows", "schema", name): 1 for name in columns + names}}
        for row, *values in parents.fetchall():
            found.update({("rows", row, c): v for c, v in zip(columns, values, strict=True) if v})
        children = self._db.execute("SELECT parent, note FROM children")
        found.update(Counter(("rows", parent, "child", note) for parent, note in children))
        for table in (name for name in names if name.startswith("copy_")):
            rows = self._db.execute(f"SELECT id, a FROM {table}")
            found.update({("rows", table, row): value for row, value in rows})
        return found


class Sqlite(_Database):
    engine, _refusal = "sqlite", sqlite3.DatabaseError
    _objects = "SELECT name FROM sqlite_schema WHERE name NOT LIKE 'sqlite%'"

    def __init__(self, folder):
        self.section = f"[databases.shop]\nurl = 'sqlite:///{folder / 'shop.db'}'\n"
        self._db = sqlite3.connect(folder / "shop.db", isolation_level=None)
        tables = _TABLES.format(key="integer PRIMARY KEY AUTOINCREMENT")
        self._db.executescript(f"PRAGMA foreign_keys = ON; BEGIN; {tables} COMMIT")

    def close(self):
        self._db.close()


class Postgres(Lossy, _Database):
    engine = "postgres"
    FAULTS = {"lost COMMIT": ("request", b"COMMIT"), "lost reply to COMMIT": ("reply", b"COMMIT")}  # noqa: RUF012
    _objects = """
        SELECT relname::text FROM pg_class WHERE relnamespace = 'public'::regnamespace
        UNION SELECT tgname FROM pg_trigger WHERE NOT tgisinternal
    """

    def __init__(self, server):
        import psycopg

        super().__init__(server.port)
        self._refusal, self._open = psycopg.DatabaseError, ExitStack()
        name = self._open.enter_context(server.database())
        self.section = f"[databases.shop]\nurl = '{server.url(name, port=self.proxy.port)}'\n"
        self._db = self._open.enter_context(
            psycopg.connect(server.url(name), autocommit=True, prepare_threshold=None)
        )
        self._db.execute(
            f"{_TABLES.format(key='serial PRIMARY KEY')} CREATE FUNCTION note() RETURNS trigger "
            f"LANGUAGE plpgsql AS 'BEGIN {_NOTE} RETURN NULL; END'"
        )

    def close(self):
        super().close()
        self._open.close()
