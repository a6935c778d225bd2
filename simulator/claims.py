"""What the ledger says, read from its tables. The model holds this against the world."""

import json
import re
import sqlite3
from contextlib import closing, contextmanager, nullcontext
from typing import NamedTuple

NEVER_HAPPENED = ("not_sent", "rejected", "absent", "cancelled")
IN_DOUBT = ("in_flight", "unknown")
REVERSED = ("undone", "compensated")

_EFFECTS = "SELECT id, state, undoes, tool, expired, run, intent FROM effects ORDER BY seq"


class Claim(NamedTuple):
    effect: str
    state: str
    undoes: str | None
    tool: str
    expired: bool
    run: str
    mark: str | None


class Ledger:
    def __init__(self, connect, section=""):
        self._connect, self.section = connect, section
        self._marks = {}
        """By effect. They are kept, since the arguments go when an effect expires."""

    def claims(self):
        with self._connect() as db:
            rows = db.execute(_EFFECTS).fetchall()
            for effect, _, undoes, *_, intent in rows:
                if effect not in self._marks:
                    self._marks[effect] = None if undoes else _mark(db, json.loads(intent))
        return [Claim(*row[:6], self._marks[row[0]]) for row in rows]


def _mark(db, intent):
    if observed := intent.get("observed"):
        query = f"SELECT body FROM observations WHERE id = '{observed}'"
        text = json.loads(db.execute(query).fetchone()[0])["what"]
    elif not (text := intent.get("key")):
        query = f"SELECT data FROM payloads WHERE digest = '{intent['arguments']}'"
        text = "".join(data.decode() for (data,) in db.execute(query))
    return next(iter(re.findall(r"\bm\d+\b", text)), None)


def on_sqlite(state):
    # A connection that stayed open would spare the next server its recovery after a crash.
    return Ledger(lambda: closing(sqlite3.connect(state / "ledger.sqlite3")))


@contextmanager
def on_postgres(server):
    import psycopg

    options = {"autocommit": True, "options": "-c search_path=counterfoil"}
    with server.database() as name, psycopg.connect(server.url(name), **options) as db:
        yield Ledger(lambda: nullcontext(db), f"[ledger]\nurl = '{server.url(name)}'\n")
