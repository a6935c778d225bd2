"""Saving the payloads of one piece of work, until records in the ledger hold them."""

import io
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import BinaryIO

from counterfoil.ledger import packing
from counterfoil.ledger.holds import EVERYTHING, Holds, name_for_work
from counterfoil.ledger.payloads import INLINE_BYTES, MEMORY_BYTES, Payloads, split_arguments
from counterfoil.ledger.store import DISK_FULL, Row, Sql, Store, T, unusable
from counterfoil.registry.contract import LostBlob
from counterfoil.support.durable import digest_file
from counterfoil.support.errors import Failure
from counterfoil.support.held_files import open_patiently
from counterfoil.support.values import Json, JsonObject, canonical, digest_of, size_text


class PayloadWriter(Payloads):
    """Saves payloads. Each `put` method returns the payload's digest.

    Small payloads wait in memory, and are stored with the first record that needs them. Large ones
    are stored at once, and so are small ones once there are too many. The work itself holds those
    until `Ledger.saving` ends, or until its process is found dead.

    Files that add up to more than `limit_bytes` are refused before they are copied. Work that is
    `careful` stops before the disk is too full for its payloads to be removed again.
    """

    is_preview = False

    def __init__(
        self, store: Store, running: set[str], limit_bytes: float, *, careful: bool
    ) -> None:
        super().__init__(store.payload_store)
        self._store = store
        self._running = running
        self._limit_bytes = limit_bytes
        self._reserve = store.reserve if careful else None
        self._file_bytes = 0
        self._waiting: dict[str, Row] = {}
        self._parts: dict[str, Sequence[str]] = {}
        self._latest: str | None = None
        """The last large payload. An edit saves the old version and then the new one."""
        self.waiting_bytes = 0
        self.work: str | None = None
        """The name under which this work holds payloads, once it holds any."""

    @property
    def is_small(self) -> bool:
        """Whether all that this work has saved would fit in one row."""
        return self.work is None and self.waiting_bytes <= INLINE_BYTES

    def put(self, data: bytes) -> str:
        digest = digest_of(data)
        if len(data) > INLINE_BYTES:
            self._store_version(digest, data)
        elif digest not in self._waiting:
            self._waiting[digest] = (digest, len(data), packing.packed(digest, data))
            self.waiting_bytes += len(data)
            if self.waiting_bytes > MEMORY_BYTES:
                self.spill()
        return digest

    def put_file(self, path: str) -> str:
        """Save a file's contents. Raises `too_large` once the files exceed `limit_bytes`."""
        with open(path, "rb", buffering=0, opener=open_patiently) as source:
            size = os.fstat(source.fileno()).st_size
            self._file_bytes += size
            if self._file_bytes > self._limit_bytes:
                raise Failure(
                    "too_large",
                    "What it takes to undo this is larger than the whole quota of "
                    f"{size_text(self._limit_bytes)}.",
                    hint="Tell the person. They can raise `quota` under [retention], or do this "
                    "themselves.",
                )
            if size <= packing.MAX_DIFFERENCE_BYTES:
                return self.put(source.readall())
            digest = digest_file(path)
            # Hold the payload before it exists, so that no sweep deletes it and no crash leaves it
            # uncounted.
            work = self._hold([digest], {digest: (digest, size, None)})
            if not self.is_intact(digest):
                self._payload_store.store_large(digest, packing.packing(digest, source), work)
        return digest

    def put_json(self, value: Json, parts: Sequence[str] = ()) -> str:
        """Save a value that refers to the payloads `parts`. Its holders hold those too."""
        digest = self.put(canonical(value).encode())
        self._parts[digest] = parts
        return digest

    def put_arguments(self, arguments: JsonObject) -> str:
        """Save a call's arguments, with each long string as a payload of its own."""
        split = split_arguments(arguments, self.put)
        return self.put_json(split, list(split["long"].values()))

    def _load(self, digest: str) -> BinaryIO | None:
        row = self._waiting.get(digest)
        return super()._load(digest) if row is None else io.BytesIO(row[2])

    def spill(self) -> None:
        """Store the waiting payloads now, so that other views can read them."""
        if self._waiting:
            if self._reserve and not self._reserve.has_room_for_rows(self.waiting_bytes):
                raise unusable(self._store.location, DISK_FULL)
            self._hold(self._waiting, self._waiting)
            self._waiting, self.waiting_bytes = {}, 0

    def hold(self, digests: Iterable[str]) -> str:
        """Keep stored payloads for as long as this work lasts, and return the work's name."""
        return self._hold(digests, {})

    def hold_everything(self) -> None:
        """Keep every large payload's file in place, for as long as this work lasts."""
        self._hold([EVERYTHING], {})

    def _store_version(self, digest: str, data: bytes) -> None:
        """Store a large payload, as a difference if it is a new version of the one before it."""
        earlier = self._latest
        self._latest = digest if len(data) <= packing.MAX_DIFFERENCE_BYTES else None
        base = small = None
        if self._latest and earlier not in (None, digest):
            with suppress(LostBlob):
                base = self._base_of(str(earlier))
                with self._checked(base, may_have_base=False) as source:
                    small = packing.difference(digest, data, base, source.read())

        def hold(holds: Holds, work: str) -> set[str] | None:
            """Return the bases that the payload holds, or None if it is now a new difference."""
            if base and small and holds.add_difference(work, digest, len(small), base):
                return None
            bases = holds.bases_of(digest)
            holds.add({work: [digest]}, {digest: (digest, len(data), None)})
            return bases

        # Hold the payload before it exists, so that no sweep deletes it and no crash leaves it
        # uncounted. A damaged copy must not stand in for the one that this work relies on.
        bases = self._holding(hold, digest, *filter(None, [base]))
        if bases is None or not self._will_last(digest, bases):
            stored = small if small and bases is None else packing.packed(digest, data)
            self._payload_store.store_large(digest, io.BytesIO(stored), str(self.work))

    def _will_last(self, digest: str, bases: set[str]) -> bool:
        """Whether a stored copy is intact, and rests on no payload but those that it holds.

        A pruned difference can still be read until the sweep, which then deletes its base.
        """
        with suppress(LostBlob):
            return self._base_of(digest) in (digest, *bases) and self.is_intact(digest)
        return False

    def _base_of(self, digest: str) -> str:
        """Return the digest of the whole payload that this one is, or differs from."""
        if (stored := self._load(digest)) is None:
            raise LostBlob("missing")
        with stored:
            header = packing.read_header(digest, stored)
        return (header and header.base) or digest

    def _hold(self, digests: Iterable[str], rows: Mapping[str, Row]) -> str:
        self._holding(lambda holds, work: holds.add({work: list(digests)}, rows))
        return str(self.work)

    def _holding(self, add: Callable[[Holds, str], T], *large: str) -> T:
        """Run `add` in a transaction that claims these large payloads."""

        def reads(sql: Sql) -> None:
            for digest in large:
                Holds(sql, self._payload_store).bases_of(digest)

        def hold(sql: Sql) -> T:
            self._store.liveness.announce()
            self.work = self.work or name_for_work(self._store.liveness.process)
            self._running.add(self.work)
            return add(Holds(sql, self._payload_store), self.work)

        return self._store.write_blocking(hold, narrow=reads)

    def hand_over(self, holds: Holds, records: Mapping[str, Iterable[str | None]]) -> set[str]:
        """Let records hold these payloads and their parts. Returns the digests that are missing."""
        needs = {
            record: {
                digest for root in roots if root for digest in (root, *self._parts.get(root, ()))
            }
            for record, roots in records.items()
        }
        return holds.add(needs, self._waiting)

    def unstored_bytes(self, holds: Holds) -> int:
        """Return how many bytes the ledger would grow by if all waiting payloads were stored."""
        stored = holds.stored(self._waiting)
        return sum(row[1] for digest, row in self._waiting.items() if digest not in stored)
