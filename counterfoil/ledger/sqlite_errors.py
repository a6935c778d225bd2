"""Explaining the errors of a ledger on this machine."""

import errno
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from counterfoil.ledger.store import (
    DISK_FULL,
    Damaged,
    unusable,
)


@contextmanager
def as_failures(location: str) -> Iterator[None]:
    """Turn errors from SQLite and the file system into `ledger_unavailable` failures."""
    try:
        yield
    except (sqlite3.DatabaseError, OSError) as error:
        code = getattr(error, "sqlite_errorname", None) or getattr(error, "errno", None)
        if code in ("SQLITE_CORRUPT", "SQLITE_NOTADB"):
            hint = "Restore it from a backup. `counterfoil verify` checks what is still readable."
            raise Damaged(f"{location} cannot be read: {error}.", hint) from error
        full = code in ("SQLITE_FULL", errno.ENOSPC, errno.EDQUOT)
        raise unusable(location, DISK_FULL if full else error) from error
