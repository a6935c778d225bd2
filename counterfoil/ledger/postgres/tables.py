"""Creating the ledger's tables in PostgreSQL, by translating the SQLite schema."""

import re

from counterfoil.ledger.postgres.connection import SCHEMA, Connection
from counterfoil.ledger.schema import MIGRATIONS, refuse_newer
from counterfoil.support.errors import Failure

# Range queries on ids and resources rely on the order of bytes.
_TRANSLATIONS = {
    "TEXT": 'TEXT COLLATE "C"',
    "INTEGER": "BIGINT",
    "REAL": "DOUBLE PRECISION",
    "BLOB": "BYTEA",
    "WITHOUT ROWID": "",
}
# A SQLite ledger keeps its format in the file's header, and large payloads in a folder.
_POSTGRES_ONLY = """
CREATE TABLE format (number INTEGER NOT NULL);
INSERT INTO format VALUES (0);
CREATE TABLE large_payloads (digest TEXT PRIMARY KEY, saved_at TIMESTAMPTZ NOT NULL);
CREATE TABLE chunks (
    digest TEXT NOT NULL REFERENCES large_payloads ON DELETE CASCADE,
    position INTEGER NOT NULL,
    data BLOB NOT NULL,
    PRIMARY KEY (digest, position)
)
"""
_HAS_TABLES = (
    f"EXISTS (SELECT FROM pg_tables WHERE schemaname = '{SCHEMA}' AND tablename = 'format')"
)
FORMAT = ("SELECT number FROM format", ())


def check_format(connection: Connection, location: str) -> int:
    """Return the ledger's format number, and refuse one that is too new."""
    ((found,),) = connection.execute(*FORMAT)
    refuse_newer(location, found)
    return int(found)


def is_current(connection: Connection, location: str) -> bool:
    """Whether the ledger exists and has today's format, so that opening it takes no lock."""
    ((has_tables,),) = connection.execute(f"SELECT {_HAS_TABLES}")
    return has_tables and check_format(connection, location) == len(MIGRATIONS)


def set_up(connection: Connection, location: str) -> int:
    """Create the schema if it is missing, and return the format found, which is 0 if it is new.

    Call it in a write transaction, so that replicas take turns.
    """
    ((encoding, has_schema, has_tables),) = connection.execute(
        "SELECT current_setting('server_encoding'), "
        "EXISTS (SELECT FROM pg_namespace WHERE nspname = ?), "
        f"{_HAS_TABLES}",
        (SCHEMA,),
    )
    if encoding not in ("UTF8", "SQL_ASCII"):
        raise Failure(
            "ledger_unavailable",
            f"The database {location} has the encoding {encoding}, which cannot hold all text.",
            hint="Give the ledger a database that was created with ENCODING 'UTF8'.",
        )
    if not has_schema:
        _run(connection, [f"CREATE SCHEMA {SCHEMA}"])
    if not has_tables:
        _run(connection, _POSTGRES_ONLY.split(";\n"))
    return check_format(connection, location)


def migrate(connection: Connection, found: int) -> None:
    """Apply the migrations that follow format `found`."""
    for number in range(found, len(MIGRATIONS)):
        _run(connection, [*MIGRATIONS[number], f"UPDATE format SET number = {number + 1}"])


def _run(connection: Connection, statements: list[str]) -> None:
    for statement in statements:
        translated = re.sub(
            rf"\b({'|'.join(_TRANSLATIONS)})\b", lambda word: _TRANSLATIONS[word[0]], statement
        )
        connection.queue(translated, once=True)
