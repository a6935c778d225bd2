"""A database as a person uses it, through a connection of their own, and the agent's calls."""

import sqlite3
from contextlib import closing

from tests.harness.rig import step


def statement(sql, params=None, **more):
    return step("sql_execute", sql=sql, **({"params": params} if params else {}), **more)


class Database:
    def attach(self, rig, settings=""):
        self.rig = rig
        rig.configure(f"[databases.shop]\nurl = '{self.url}'\n{settings}")
        return self

    def execute(self, sql, params=None, **more):
        return self.rig.call("sql_execute", sql=sql, params=params, **more)

    def migrate(self, sql, **more):
        """Run it, with a person's yes if it asks for one. `asked` has the reasons."""
        done = self.execute(sql, **more)
        if done["status"] == "awaiting_approval":
            self.rig.approve(done["draft"])
        return {**done, "asked": " ".join(done.get("approval_reasons") or ())}

    def state(self):
        """The schema and the rows, whatever the order of a table's columns on PostgreSQL."""
        rows = {}
        with closing(self.connect()) as connection:
            for name in sorted(self.tables()):
                cursor = connection.execute(f'SELECT * FROM "{name}"')
                names = [column[0] for column in cursor.description]
                cells = (sorted(zip(names, map(repr, row), strict=True)) for row in cursor)
                rows[name] = sorted(cells)
        schema = self.schema()
        if self.engine == "postgresql":
            schema = sorted(line.rstrip(",") for line in schema)
        return schema, rows

    def query(self, sql, params=None, **more):
        return self.rig.call("sql_query", sql=sql, params=params, **more)["rows"]

    def undo(self, done, **choices):
        report = self.rig.roll_back(done["run"], **choices)
        assert report["status"] == "recovered", report
        return " ".join(each["detail"] for each in report["residue"])

    def conflict(self, done):
        """The reason for which rolling back is refused, having checked that nothing changes."""
        before = self.dump()
        plan = self.rig.call("plan_rollback", target=done["run"])
        assert self.rig.refused("rollback", plan=plan["plan"]).code == "conflict"
        assert self.dump() == before
        return plan["conflicts"][0]["reason"]

    def one(self, sql):
        return self.rows(sql)[0][0]

    def dump(self, *but):
        rows = (
            (name, self.rows(f'SELECT * FROM "{name}"'))
            for name in self.tables()
            if name not in but
        )
        return {name: sorted(found, key=repr) for name, found in rows}


class Sqlite(Database):
    engine = "sqlite"
    serial = "INTEGER PRIMARY KEY"

    def __init__(self, path):
        self.path = path
        self.url = f"sqlite:///{path}"
        path.touch()

    def connect(self):
        connection = sqlite3.connect(self.path, isolation_level=None, timeout=2)
        connection.executescript("PRAGMA foreign_keys = ON; PRAGMA synchronous = OFF")
        return connection

    def clear(self):
        views = self.rows("SELECT name FROM sqlite_schema WHERE type = 'view'")
        drops = [f"DROP VIEW {name}" for (name,) in views]
        drops += [f"DROP TABLE {name}" for name in self.tables()]
        self.run(";".join(("PRAGMA foreign_keys = OFF", *drops)))

    def run(self, script):
        with closing(self.connect()) as connection:
            connection.executescript(script)

    def rows(self, sql):
        with closing(self.connect()) as connection:
            return connection.execute(sql).fetchall()

    def tables(self):
        listed = "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite%'"
        return [name for (name,) in self.rows(listed)]

    def schema(self):
        return self.rows(
            "SELECT name, sql FROM sqlite_schema WHERE name != 'sqlite_sequence' ORDER BY 1"
        )

    def trigger(self, name, event, table, body):
        self.run(f"CREATE TRIGGER {name} AFTER {event} ON {table} BEGIN {body}; END")

    def stamp(self, table, column="updated_at"):
        now = "strftime('%f', 'now') || hex(randomblob(4))"
        body = f"UPDATE {table} SET {column} = {now} WHERE id = new.id"
        self.trigger(f"stamp_{table}", "UPDATE", table, body)


class Postgres(Database):
    engine = "postgresql"
    serial = "serial PRIMARY KEY"

    def __init__(self, server, name, port=None):
        """The agent connects to `port`, if one is given. A person always goes to the server."""
        self.server = server
        self.name = name
        self._port = port
        self.url = self.url_of("agent")

    def url_of(self, role):
        return self.server.url(self.name, role, self._port)

    def connect(self):
        import psycopg

        url = self.server.url(self.name)
        return psycopg.connect(url, autocommit=True, options="-c lock_timeout=2s")

    def clear(self):
        self.run("DROP SCHEMA public CASCADE; CREATE SCHEMA public")

    def run(self, script):
        with self.connect() as connection:
            connection.execute(script)

    def rows(self, sql):
        with self.connect() as connection:
            return connection.execute(sql).fetchall()

    def tables(self):
        return [
            n for (n,) in self.rows("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
        ]

    def schema(self):
        return self.server.schema_of(self.name)

    def _function(self, name, when, table, body):
        self.run(
            f"CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql AS "
            f"$$ BEGIN {body}; RETURN new; END $$;"
            f"CREATE TRIGGER {name} {when} ON {table} FOR EACH ROW EXECUTE FUNCTION {name}()"
        )

    def trigger(self, name, event, table, body):
        self._function(name, f"AFTER {event}", table, body)

    def stamp(self, table, column="updated_at"):
        self._function(
            f"stamp_{table}", "BEFORE UPDATE", table, f"new.{column} = clock_timestamp()"
        )
