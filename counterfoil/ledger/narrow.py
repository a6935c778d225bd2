"""Narrow transactions, which run side by side where the store allows it.

A write transaction has the whole ledger to itself unless it is narrow. A narrow one excludes the
others only from the things that it claims, such as its run and its idempotency key. It declares
them by rehearsing its queries, and the store then locks the claims and fetches the rows together.

No caller has to get this right. A table's class calls `claim` wherever it relies on something that
a narrow transaction can change. A transaction that needs more than it declared, or makes a change
that is not listed here, is rolled back and run again with the whole ledger.

Its changes are held back, and sent with its COMMIT. The store applies those of one transaction at a
time, so sequence numbers follow the order of commits, and the count of stored bytes stays exact.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import NoReturn

from counterfoil.ledger.store import Row, Sql
from counterfoil.support.errors import Failure

Query = tuple[str, tuple[object, ...]]
"""A statement and its parameters."""

_NARROW_CHANGES = (
    # Rows of a run. Each such change appends an entry, which claims the run.
    *("INSERT INTO chains ", "INSERT INTO entries "),
    *("INSERT INTO runs ", "INSERT INTO run_projects ", "UPDATE runs "),
    "INSERT INTO checkpoints ",
    *("INSERT INTO effects ", "INSERT INTO touches ", "INSERT INTO dependencies "),
    "UPDATE effects SET state = ?, receipt = ? ",
    # Rows under a claim of their own.
    "INSERT INTO shared_values ",
    # Changes that have the same result in any order. Nothing narrow removes a payload.
    *("INSERT INTO definitions ", "INSERT INTO projects "),
    *("INSERT INTO payloads ", "INSERT INTO holds "),
    "DELETE FROM holds WHERE holder = ? AND EXISTS ",
    "UPDATE upkeep SET bytes = bytes + ? WHERE NOT EXISTS ",
)


class WholeLedgerNeeded(BaseException):
    """Ends a narrow transaction that has to be run again. Only the store may catch it."""


class Rehearsal:
    """An `Sql` that finds nothing, and notes the queries that were made and what they claimed."""

    def __init__(self, reads: Callable[[Sql], object]) -> None:
        self.claims: set[str] = set()
        self.around: set[str] = set()
        """The things that contain what is claimed. Nobody else may claim one of them whole."""
        self.queries: dict[Query, None] = {}
        # A look-up by id refuses when it finds nothing. That ends the rehearsal.
        with suppress(Failure):
            reads(self)

    def execute(self, statement: str, parameters: Row = (), /) -> list[Row]:
        assert statement.startswith("SELECT"), "A rehearsal only reads."
        self.queries[statement, tuple(parameters)] = None
        return []

    def executemany(self, statement: str, rows: Iterable[Row], /) -> NoReturn:
        raise AssertionError("A rehearsal only reads.")

    def scan(self, statement: str, parameters: Row = (), /) -> list[Row]:
        return []


class NarrowSql:
    """The `Sql` of a narrow transaction, whose claims are locked and whose rows are `fetched`."""

    def __init__(self, sql: Sql, claims: Iterable[str], fetched: Mapping[Query, list[Row]]) -> None:
        self._sql = sql
        self._fetched = fetched
        self._changed_tables: set[str] = set()
        self.claims = set(claims)
        self.changes: list[tuple[str, Row]] = []
        self.conditions: list[tuple[str, Row]] = []
        """SQL that has to be true after the changes. Otherwise the whole ledger is needed."""
        self.read_backs: list[tuple[str, Callable[[list[Row]], object]]] = []
        """Queries to make after the changes, each with what takes its rows after the COMMIT."""

    def execute(self, statement: str, parameters: Row = (), /) -> Iterable[Row]:
        if not statement.startswith("SELECT"):
            self.executemany(statement, [parameters])
            return []
        if not self._changed_tables.isdisjoint(_words(statement)):
            # The query would miss the changes that are held back.
            raise WholeLedgerNeeded
        rows = self._fetched.get((statement, tuple(parameters)))
        return self._sql.execute(statement, parameters) if rows is None else rows

    def executemany(self, statement: str, rows: Iterable[Row], /) -> None:
        if changes := [(statement, row) for row in rows]:
            self._changed_tables.add(_table_changed_by(statement))
            self.changes += changes

    def scan(self, statement: str, parameters: Row = (), /) -> NoReturn:
        raise WholeLedgerNeeded


def claim(sql: Sql, kind: str, name: str, within: Iterable[str] = ()) -> None:
    """Say that the transaction relies on no other one changing this thing before it ends.

    The claim also excludes those on the things that it lies `within`, and on what lies in it.
    """
    if isinstance(sql, Rehearsal):
        sql.claims.add(f"{kind} {name}")
        sql.around.update(f"{kind} {outer}" for outer in within)
    elif isinstance(sql, NarrowSql) and f"{kind} {name}" not in sql.claims:
        raise WholeLedgerNeeded


def claim_new(sql: Sql, kind: str, name: str) -> None:
    """Claim what this transaction has made. It needs no lock, since no other can see it yet."""
    if isinstance(sql, NarrowSql):
        sql.claims.add(f"{kind} {name}")


def claim_everything(sql: Sql) -> None:
    """Say that the transaction relies on no other one being under way."""
    if isinstance(sql, NarrowSql):
        raise WholeLedgerNeeded


@lru_cache(maxsize=256)
def _words(statement: str) -> frozenset[str]:
    return frozenset(re.findall(r"\w+", statement))


@lru_cache(maxsize=256)
def _table_changed_by(statement: str) -> str:
    if not statement.lstrip().startswith(_NARROW_CHANGES):
        raise WholeLedgerNeeded
    words = statement.split()
    return words[1 if words[0] == "UPDATE" else 2]
