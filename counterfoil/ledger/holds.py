"""Which records, and which running work, need each payload.

This is the only module that adds a payload's row or removes one. A row is added together with a
hold on it, and is removed only when its last hold is released, so no payload that a holder needs
can be pruned. A holder is the id of an effect, a draft or a plan, or the name of running work.
A payload that is stored as a difference holds its base.
"""

import secrets
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from counterfoil.ledger.narrow import NarrowSql, claim
from counterfoil.ledger.store import PayloadStore, Row, Sql, first, in_chunks, marks

WORK = "w"
"""The prefix of running work's names."""
IS_WORK = f"(holder >= '{WORK}_' AND holder < '{WORK}_~')"
EVERYTHING = "*"
"""A reader of the whole ledger holds this, and no file is deleted until it has finished."""
DIFFERENCE = "b_"
"""A payload holds its base under its own digest, after this prefix."""
_RELEASED_AT_ONCE = 64

# Saving a payload again repairs a damaged copy.
_SAVE = """
INSERT INTO payloads (digest, size, data) VALUES (?, ?, ?)
ON CONFLICT (digest) DO UPDATE SET data = excluded.data WHERE payloads.data != excluded.data
"""
_COUNT_IF_NEW = (
    "UPDATE upkeep SET bytes = bytes + ? WHERE NOT EXISTS (SELECT 1 FROM payloads WHERE digest = ?)"
)
_RECORDED = (
    f"EXISTS (SELECT 1 FROM holds other WHERE other.digest = holds.digest AND NOT {IS_WORK})"
)
_UNHELD = "NOT EXISTS (SELECT 1 FROM holds WHERE holds.digest = payloads.digest)"


def name_for_work(process: str) -> str:
    """Make a unique holder name for running work. `process_of` reads the process back from it."""
    return f"{WORK}_{process}_{secrets.token_hex(4)}"


def process_of(work: str) -> str:
    return work.split("_")[1]


class Holds:
    """The tables of holds and payloads, within one transaction."""

    def __init__(self, sql: Sql, payload_store: PayloadStore) -> None:
        self._sql = sql
        self._payload_store = payload_store
        self.needs_sweep = False
        """This transaction has left something for `sweep`."""

    def _select(self, query: str, values: Iterable[str]) -> Iterator[Row]:
        for chunk in in_chunks(list(values)):
            yield from self._sql.execute(query.format(marks(chunk)), chunk)

    def used_bytes(self) -> int:
        """Return the total size of all stored payloads."""
        ((used,),) = self._sql.execute("SELECT bytes FROM upkeep")
        return int(used)

    def is_within(self, limit_bytes: float) -> bool:
        """Whether the stored payloads take no more than this.

        A narrow transaction is told that they do, and commits only if they do then.
        """
        if not isinstance(self._sql, NarrowSql):
            return self.used_bytes() <= limit_bytes
        self._sql.conditions.append(("(SELECT bytes FROM upkeep) <= ?::float8", [limit_bytes]))
        return True

    def stored(self, digests: Iterable[str]) -> dict[str, bool]:
        """The payloads among these that have a row, each with whether it is a large one."""
        query = "SELECT digest, data IS NULL FROM payloads WHERE digest IN ({})"
        return {row[0]: bool(row[1]) for row in self._select(query, digests)}

    def recorded(self, digests: Iterable[str]) -> set[str]:
        """The payloads among these that some effect holds."""
        query = (
            "SELECT digest FROM payloads WHERE digest IN ({}) AND EXISTS (SELECT 1 FROM holds "
            "WHERE digest = payloads.digest AND holder > 'e_' AND holder < 'e_~')"
        )
        return {row[0] for row in self._select(query, digests)}

    def add(self, needs: Mapping[str, Collection[str]], rows: Mapping[str, Row]) -> set[str]:
        """Give each holder the digests that it needs. Return the digests that are missing.

        `rows` has payloads that may not be stored yet: a digest, a size and, if small, the data.
        """
        wanted = {digest for digests in needs.values() for digest in digests}
        given = [rows[digest] for digest in wanted if digest in rows]
        if isinstance(self._sql, NarrowSql):
            # Another transaction may store the same payload before this one commits.
            stored = self.stored(sorted(wanted.difference(rows)))
            self._sql.executemany(_COUNT_IF_NEW, [(row[1], row[0]) for row in given])
        else:
            stored = self.stored(wanted)
            if added_bytes := sum(row[1] for row in given if row[0] not in stored):
                self._sql.execute("UPDATE upkeep SET bytes = bytes + ?", (added_bytes,))
        self._sql.executemany(_SAVE, given)
        self._sql.executemany(
            "INSERT INTO holds VALUES (?, ?) ON CONFLICT DO NOTHING",
            [(holder, digest) for holder, digests in needs.items() for digest in digests],
        )
        return {
            digest
            for digest in wanted.difference(rows)
            if digest not in stored
            or (stored[digest] and not self._payload_store.has_large(digest))
        }

    def add_difference(self, holder: str, digest: str, size: int, base: str) -> bool:
        """Add a large payload as a difference. Returns false, having done nothing, if it cannot be.

        Only a new payload can be one, and only of a whole one, so that no two rest on each other.
        One that awaits the sweep is not new: an export may be reading it, or what rests on it.
        """
        claim(self._sql, "payload", digest)
        claim(self._sql, "payload", base)
        is_new = digest != base and self.stored([digest, base]).keys() == {base}
        is_left = first(self._sql.execute("SELECT 1 FROM discarded WHERE digest = ?", (digest,)))
        if not is_new or is_left or self.bases_of(base):
            return False
        self.add({holder: [digest], DIFFERENCE + digest: [base]}, {digest: (digest, size, None)})
        return True

    def bases_of(self, digest: str) -> set[str]:
        """Return the payloads that one holds. There are several only while it is stored anew."""
        claim(self._sql, "payload", digest)
        return self.of([DIFFERENCE + digest]).get(DIFFERENCE + digest, set())

    def of(self, holders: Iterable[str]) -> dict[str, set[str]]:
        """Return the digests that each of these holders holds."""
        found: dict[str, set[str]] = {}
        query = "SELECT holder, digest FROM holds WHERE holder IN ({})"
        for holder, digest in self._select(query, holders):
            found.setdefault(holder, set()).add(digest)
        return found

    def holders_of(self, digests: Iterable[str]) -> dict[str, set[str]]:
        """Return the holders of each of these payloads that has any."""
        found: dict[str, set[str]] = {}
        query = "SELECT digest, holder FROM holds WHERE digest IN ({})"
        for digest, holder in self._select(query, digests):
            found.setdefault(digest, set()).add(holder)
        return found

    def note_stored_anew(self, digest: str, base: str | None, size: int) -> None:
        """Record a payload's new size, and release every base but the one that it rests on now."""
        growth = size - self.sizes([digest])[digest][0]
        self._sql.execute("UPDATE payloads SET size = ? WHERE digest = ?", (size, digest))
        self._sql.execute("UPDATE upkeep SET bytes = bytes + ?", (growth,))
        self.release_only(DIFFERENCE + digest, self.bases_of(digest) - {base})

    def holders(self, prefix: str) -> list[str]:
        """List the holders whose names have this prefix, without reading all their holds."""
        found, last = [], f"{prefix}_"
        query = "SELECT holder FROM holds WHERE holder > ? AND holder < ? ORDER BY holder LIMIT 1"
        while row := first(self._sql.execute(query, (last, f"{prefix}_~"))):
            found.append(last := row[0])
        return found

    def release(self, holders: Sequence[str]) -> None:
        """End these holders' holds, and remove the payloads that nothing holds any more."""
        digests = set().union(*self.of(holders).values())
        for chunk in in_chunks(holders):
            self._sql.execute(f"DELETE FROM holds WHERE holder IN ({marks(chunk)})", chunk)
        self._remove_unheld(digests)

    def release_work(self, work: str) -> None:
        """Like `release`. If records hold all that the work holds, it needs no whole ledger."""
        query = f"SELECT 1 FROM holds WHERE holder = ? AND NOT {_RECORDED} LIMIT 1"
        if first(self._sql.execute(query, (work,))):
            self.release([work])
        else:
            self._sql.execute(f"DELETE FROM holds WHERE holder = ? AND {_RECORDED}", (work,))

    def release_only(self, holder: str, digests: Collection[str]) -> None:
        """End one holder's holds on these payloads."""
        rows = [(holder, digest) for digest in digests]
        self._sql.executemany("DELETE FROM holds WHERE holder = ? AND digest = ?", rows)
        self._remove_unheld(digests)

    def release_some(self, holder: str) -> bool:
        """End a few of one holder's holds. Returns whether it may have more."""
        query = f"SELECT digest FROM holds WHERE holder = ? LIMIT {_RELEASED_AT_ONCE}"
        self.release_only(
            holder, digests := [row[0] for row in self._sql.execute(query, (holder,))]
        )
        return len(digests) == _RELEASED_AT_ONCE

    def remove_all_unheld(self) -> None:
        """Remove every payload that has no hold. It reads all rows, so only an upgrade uses it."""
        rows = self._sql.execute(f"SELECT digest FROM payloads WHERE {_UNHELD}")
        self._remove_unheld([row[0] for row in rows])

    def _remove_unheld(self, digests: Collection[str]) -> None:
        self.needs_sweep = self.needs_sweep or EVERYTHING in digests
        query = (
            f"SELECT digest, size, data IS NULL FROM payloads WHERE digest IN ({{}}) AND {_UNHELD}"
        )
        if not (unheld := list(self._select(query, digests))):
            return
        self._sql.executemany("DELETE FROM payloads WHERE digest = ?", [row[:1] for row in unheld])
        self._sql.execute("UPDATE upkeep SET bytes = bytes - ?", (sum(row[1] for row in unheld),))
        # Deleting a file cannot be rolled back, so it waits until this transaction has committed.
        large = [row[0] for row in unheld if row[2]]
        self.discard(large)
        if large:
            self.release([DIFFERENCE + digest for digest in large])

    def discard(self, digests: Iterable[str]) -> None:
        """Leave large payloads that have no row for `sweep` to delete."""
        if rows := [(digest,) for digest in digests]:
            self._sql.executemany("INSERT INTO discarded VALUES (?) ON CONFLICT DO NOTHING", rows)
            self.needs_sweep = True

    def sweep_afterwards(self) -> None:
        """Ask for a sweep if an earlier one was put off or interrupted."""
        self.needs_sweep = self.needs_sweep or self.awaits_sweep()

    def awaits_sweep(self) -> bool:
        """Whether some large payloads have been discarded, and not yet deleted."""
        return first(self._sql.execute("SELECT 1 FROM discarded LIMIT 1")) is not None

    def sweep(self) -> None:
        """Delete the large payloads that earlier transactions discarded, unless saved again."""
        if first(self._sql.execute("SELECT 1 FROM holds WHERE digest = ?", (EVERYTHING,))):
            return
        if digests := {row[0] for row in self._sql.execute("SELECT digest FROM discarded")}:
            self._payload_store.drop_large(digests.difference(self.stored(digests)))
            self._sql.execute("DELETE FROM discarded")

    def bytes_of_work(self, excluding: str | None = None) -> int:
        """Return the size of the payloads that only running work, other than `excluding`, holds.

        That work may yet be refused.
        """
        ((size,),) = self._sql.execute(
            "SELECT CAST(coalesce(sum(size), 0) AS BIGINT) FROM payloads "
            f"WHERE digest IN (SELECT digest FROM holds WHERE {IS_WORK}) AND NOT EXISTS (SELECT 1 "
            f"FROM holds WHERE digest = payloads.digest AND (NOT {IS_WORK} OR holder = ?))",
            (excluding or "",),
        )
        return int(size)

    def sizes(self, digests: Iterable[str]) -> dict[str, tuple[int, int]]:
        """By digest, a payload's size and how many holds it has."""
        query = (
            "SELECT digest, size, (SELECT count(*) FROM holds WHERE digest = payloads.digest) "
            "FROM payloads WHERE digest IN ({})"
        )
        return {row[0]: (row[1], row[2]) for row in self._select(query, digests)}


class Forecast:
    """Works out how much releasing holders would free, without releasing any.

    Payloads are shared, so a payload is freed only with the last of its holders.
    """

    def __init__(self, holds: Holds) -> None:
        self._holds = holds
        self._sizes: dict[str, tuple[int, int]] = {}
        self._released: Counter[str] = Counter()

    def releasing(self, holders: Sequence[str]) -> Iterator[int]:
        """Yield the bytes that each holder would free, after all the holders given before it."""
        held = self._holds.of(holders)
        self._sizes.update(self._holds.sizes(set().union(*held.values()) - self._sizes.keys()))
        for holder in holders:
            digests = [digest for digest in held.get(holder, ()) if digest in self._sizes]
            self._released.update(digests)
            freed = [name for name in digests if self._released[name] == self._sizes[name][1]]
            bases = self.releasing([DIFFERENCE + digest for digest in freed]) if freed else ()
            yield sum(self._sizes[digest][0] for digest in freed) + sum(bases)
