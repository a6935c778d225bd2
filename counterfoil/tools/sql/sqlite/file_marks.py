"""Telling, without reading any table, that nobody has written to a database since a commit.

SQLite adds one to a counter in the file's header with each commit, except in WAL mode. Another copy
of the database may have the same count, so the file's identity and times are part of a mark too.
"""

import os

from counterfoil.tools.sql.sqlite.connection import Connection

_COUNTER_OFFSET, _COUNTER_BYTES = 24, 4


def commits(connection: Connection) -> int | None:
    """Return the file's count of commits, if it keeps one. Call it inside a transaction."""
    if connection.run("PRAGMA journal_mode") == [("wal",)]:
        return None
    # Read through SQLite: closing another descriptor of the file would drop this process's locks.
    with connection.errors():
        is_whole, counter = connection.db.read("main", 0, _COUNTER_OFFSET, _COUNTER_BYTES)
    return int.from_bytes(counter) if is_whole else None


def mark(connection: Connection, count: int | None) -> str | None:
    """Return a text that names the file as it is now, given its count of commits."""
    try:
        file = os.stat(connection.db.filename)
    except OSError:
        return None
    if count is None:
        return None
    return f"{count}:{file.st_ino}:{file.st_size}:{file.st_mtime_ns}:{file.st_ctime_ns}"
