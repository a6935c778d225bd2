"""Append-only entries, hash-chained per run."""

import json
from collections.abc import Iterator
from dataclasses import dataclass

from counterfoil.ledger.narrow import claim
from counterfoil.ledger.store import Row, Sql, first
from counterfoil.support.values import Json, digest_of

LEDGER_CHAIN = "ledger"
"""The name of the chain for entries that belong to no run."""

RESOLVED_IN_FORMAT_1 = "resolved_in_format_1"
"""The kind of entry by which the upgrade marks an effect that a person had resolved."""


@dataclass(frozen=True, slots=True)
class ChainEntry:
    """One record in a run's history. Its hash covers the previous entry's hash."""

    run: str
    position: int
    at: float
    kind: str
    subject: str
    """The id of the run, effect, checkpoint or proposal that the entry is about."""
    text: str
    hash: str

    @property
    def body(self) -> Json:
        return json.loads(self.text)


def entry_hash(previous: str, run: str, position: int, at: float, *fields: str) -> str:
    """Hash an entry after the hash `previous`. `fields` are its kind, subject and body."""
    return digest_of("\n".join((previous, run, str(position), f"{at:.6f}", *fields)).encode())


class Entries:
    """Collects one transaction's entries, and writes them together when it ends."""

    def __init__(self, sql: Sql, now: float) -> None:
        self._sql = sql
        self._now = now
        self._rows: list[Row] = []
        self._heads: dict[str, tuple[int, str]] = {}

    def append(self, run: str, kind: str, subject: str, text: str) -> None:
        """Add an entry to the end of a run's chain. It is stored by `flush`."""
        position, previous = self._heads.get(run) or self.head(run)
        digest = entry_hash(previous, run, position, self._now, kind, subject, text)
        self._rows.append((run, position, self._now, kind, subject, text, digest))
        self._heads[run] = (position + 1, digest)

    def head(self, run: str) -> tuple[int, str]:
        """The stored length and last hash of a run's chain. Asking claims the run."""
        claim(self._sql, "run", run)
        row = first(self._sql.execute("SELECT length, head FROM chains WHERE run = ?", (run,)))
        return (row[0], row[1]) if row else (0, "")

    def last_at(self, run: str) -> float:
        """Return the time of a run's latest entry, or now if it has none."""
        row = first(self._sql.execute("SELECT at FROM chains WHERE run = ?", (run,)))
        return self._now if row is None or run in self._heads else float(row[0])

    def flush(self) -> None:
        """Store the entries that have been appended."""
        if not self._rows:
            return
        # Chains first: see `schema.SQLITE_FENCE`.
        self._sql.executemany(
            "INSERT INTO chains VALUES (?, ?, ?, ?) ON CONFLICT (run) DO UPDATE "
            "SET length = excluded.length, head = excluded.head, at = excluded.at",
            [(run, length, head, self._now) for run, (length, head) in self._heads.items()],
        )
        self._sql.executemany("INSERT INTO entries VALUES (?, ?, ?, ?, ?, ?, ?)", self._rows)
        self._rows, self._heads = [], {}

    def of(self, run: str, subject: str | None = None) -> Iterator[ChainEntry]:
        """Yield a run's stored entries in order, or only those about `subject`."""
        return self._where("run = ? AND subject = coalesce(?, subject)", run, subject)

    def of_kind(self, kind: str) -> Iterator[ChainEntry]:
        return self._where("kind = ?", kind)

    def _where(self, condition: str, *values: object) -> Iterator[ChainEntry]:
        rows = self._sql.execute(
            "SELECT run, position, at, kind, subject, body, hash FROM entries "
            f"WHERE {condition} ORDER BY run, position",
            values,
        )
        return (ChainEntry(*row) for row in rows)

    def count(self) -> int:
        """Return the number of entries, which grows with every change to the ledger."""
        ((total,),) = self._sql.execute("SELECT coalesce(sum(length), 0) FROM chains")
        return int(total) + len(self._rows)
