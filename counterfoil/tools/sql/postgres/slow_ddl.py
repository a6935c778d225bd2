"""Predicting that a change to the schema would hold its lock for a long time."""

import re
from contextlib import suppress

from counterfoil.tools.sql import targets
from counterfoil.tools.sql.adapter import Adapter, Refused, WouldBlock
from counterfoil.tools.sql.migrations import recording
from counterfoil.tools.sql.postgres.lock_limits import LockLimiter
from counterfoil.tools.sql.postgres.session import Session
from counterfoil.tools.sql.rows import label
from counterfoil.tools.sql.statements import Statement

_SCANNED_BYTES = 8 * 1024 * 1024
"""A table up to this size is quick to scan, to index or to rewrite."""
_SIZE = """
SELECT $1::regclass::oid, coalesce(sum(pg_relation_size(id)), 0)
FROM (SELECT $1::regclass UNION SELECT relid FROM pg_partition_tree($1)) each(id)
"""
_MOVES = re.compile(r" set (logged|unlogged|tablespace|access method) ")
_SCANS = re.compile(r" (set not null|check|unique|primary|references|exclude|validate|attach) ")
_STATEMENT_ERRORS = ("42601", "42701", "42703", "42804", "42883")
"""SQLSTATEs for bad syntax, or a wrong column, type or function. The real table gives them too."""


def refuse_if_slow(db: Adapter, session: Session, statement: Statement, locks: LockLimiter) -> None:
    """Raise `WouldBlock` if a statement would rewrite or scan a large table under a lock."""
    if statement.block:
        for command in statement.commands:
            # The block may skip a command that would fail, or catch its error.
            with suppress(Refused):
                refuse_if_slow(db, session, command, locks)
        return
    sql_words = "".join(f" {token.text.lower()}" for token in statement.tokens) + " "
    if statement.verb == "refresh":
        raise WouldBlock("it refreshes a materialized view")
    indexes = bool(re.match(r"create (unique )?index ", statement.opening))
    altered = targets.altered(statement)
    target = altered[0] if altered else targets.after(statement, "on")
    if not ((altered or indexes) and target.name):
        return
    if (table := db.catalog.resolve(target.sql_name)) is None:
        return
    ((oid, size),) = session.run(_SIZE, table)
    if int(size) <= _SCANNED_BYTES or not locks.existed_before(oid):
        return
    changes_columns = altered and any(
        action[0].plain in ("add", "alter", "drop") for action in altered[1]
    )
    if _MOVES.search(sql_words) or (changes_columns and _rewrites(db, session, statement, target)):
        too_large = recording.too_large(db, table) if db.catalog.large_table(table) else None
        raise WouldBlock(f"it rewrites {label(table)}", too_large=too_large)
    if indexes or _SCANS.search(sql_words):
        raise WouldBlock(f"it reads all of {label(table)} under a lock")


def _rewrites(db: Adapter, session: Session, statement: Statement, target: targets.Target) -> bool:
    """Whether an ALTER TABLE rewrites its table, judged by whether an empty copy gets a new file.

    Running it on the copy also raises any error in the statement.
    """
    first, last = target.name[0], target.name[-1]
    copy = f"pg_temp.{last.text}"
    sql = statement.sql[: first.start] + copy + statement.sql[last.start + len(last.text) :]
    file = "SELECT pg_relation_filenode($1::regclass)"
    try:
        with db.savepoint(keep=False):
            db.run_ddl(f"CREATE TABLE {copy} (LIKE {target.sql_name} INCLUDING ALL)", internal=True)
            before = session.run(file, copy)
            db.run_ddl(sql, statement.params)
            return session.run(file, copy) != before
    except Refused as refusal:
        if refusal.sqlstate in _STATEMENT_ERRORS:
            raise
        # A copy does not work with a foreign key, or without the right to create one. Assume that
        # only a change of type rewrites the table.
        return "type" in (token.text.lower() for token in statement.tokens)
