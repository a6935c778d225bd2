"""Content-addressed payloads: arguments, prior contents, undo data and replies."""

import io
import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from math import inf
from typing import BinaryIO

from counterfoil.ledger.store import Row, Shelf, Sql, in_chunks, marks
from counterfoil.registry.contract import LostBlob
from counterfoil.registry.durable import digest_file, digest_stream
from counterfoil.registry.errors import Failure
from counterfoil.registry.values import Json, JsonObject, canonical, digest_of

INLINE_BYTES = 64 * 1024
"""Up to this size a payload is a row, and costs no sync beyond its intent's."""
STRAY_SECONDS = 3600
"""After this long, a large payload that no record names was saved for work that never began."""
_HELD_BYTES = 8 * 1024 * 1024
_LONG_STRING = 1024
_FETCHED_TOGETHER = 100

# Saving a payload again repairs a damaged copy.
_SAVE = """
INSERT INTO payloads (digest, size, data) VALUES (?, ?, ?)
ON CONFLICT (digest) DO UPDATE SET data = excluded.data WHERE payloads.data != excluded.data
"""
_RECOUNT = """
UPDATE usage
SET bytes = bytes + ? - (SELECT coalesce(sum(size), 0) FROM payloads WHERE digest IN ({}))
"""


def save_rows(sql: Sql, rows: Sequence[Row]) -> None:
    """Each row is a distinct payload's digest, its size and, if it is small, its data."""
    for some in in_chunks(rows):
        digests = [row[0] for row in some]
        sql.execute(_RECOUNT.format(marks(some)), (sum(row[1] for row in some), *digests))
        sql.executemany(_SAVE, some)


def drop_rows(sql: Sql, digests: Sequence[str]) -> None:
    for some in in_chunks(digests):
        sql.execute(_RECOUNT.format(marks(some)), (0, *some))
        sql.execute(f"DELETE FROM payloads WHERE digest IN ({marks(some)})", some)


class Payloads:
    """One piece of work's view of the payloads. Small ones wait here for its next transaction.

    With `preview`, files are hashed where they lie and not copied. Files that add up to more
    than `limit_bytes` are refused before they are copied.
    """

    def __init__(self, shelf: Shelf, *, preview: bool = False, limit_bytes: float = inf) -> None:
        self._shelf = shelf
        self._limit_bytes = limit_bytes
        self._file_bytes = 0
        self._preview = preview
        self._rows: dict[str, Row] = {}
        self._held_bytes = 0
        self._in_place: dict[str, str] = {}
        self._at_hand: dict[str, bytes] = {}
        """Small ones that this work has saved or has read intact, and will soon want again."""
        self._at_hand_bytes = 0
        self._expected: dict[str, Sequence[str]] = {}
        """Those that are not fetched yet, each with the ones to fetch at the same time."""
        self._fetched: dict[str, bytes] = {}
        self.loose: set[str] = set()
        """Stored already, but named by no record yet, so that pruning could remove them."""

    def put(self, data: bytes) -> str:
        digest = digest_of(data)
        if len(data) <= INLINE_BYTES:
            self._hold(digest, len(data), data)
        else:
            self._shelf.store_large(digest, io.BytesIO(data))
            self._hold(digest, len(data), None)
        return digest

    def put_file(self, path: str) -> str:
        if self._preview:
            digest = digest_file(path)
            self._in_place[digest] = path
            return digest
        with open(path, "rb", buffering=0) as source:
            size = os.fstat(source.fileno()).st_size
            self._file_bytes += size
            if self._file_bytes > self._limit_bytes:
                raise no_room(self._limit_bytes)
            if size <= INLINE_BYTES:
                return self.put(source.readall())
            digest = digest_file(path)
            self._shelf.store_large(digest, source)
        self._hold(digest, size, None)
        return digest

    def _hold(self, digest: str, size: int, data: bytes | None) -> None:
        if digest not in self._rows:
            self._rows[digest] = (digest, size, data)
            self._held_bytes += len(data or b"")
            if self._held_bytes > _HELD_BYTES:
                self.spill()

    def spill(self) -> None:
        """Store the waiting rows now."""
        self._shelf.store_rows(list(self._rows.values()))
        self.loose.update(self._rows)
        self._rows, self._held_bytes = {}, 0

    def adopt(self, digests: Iterable[str]) -> None:
        """Take on payloads that another view has stored, so that `save` checks them too."""
        self.loose.update(digests)

    @property
    def digests(self) -> set[str]:
        return self.loose | self._rows.keys()

    def save(self, sql: Sql) -> None:
        """Store the waiting rows in a transaction, and check that none was pruned meanwhile."""
        intact = all(self._shelf.has_large(row[0]) for row in self._rows.values() if row[2] is None)
        for chunk in in_chunks(list(self.loose)):
            query = f"SELECT count(*) FROM payloads WHERE digest IN ({marks(chunk)})"
            intact = intact and list(sql.execute(query, chunk)) == [(len(chunk),)]
        if not intact:
            raise Failure("busy", "The ledger was pruned during the call.", hint="Try again.")
        save_rows(sql, list(self._rows.values()))

    def saved(self) -> None:
        """The transaction that `save` was called in has committed."""
        for digest, _, data in self._rows.values():
            self._keep_at_hand(digest, data)
        self._rows, self._held_bytes, self.loose = {}, 0, set()

    def _keep_at_hand(self, digest: str, data: bytes | None) -> None:
        if data is not None and self._at_hand_bytes < _HELD_BYTES and digest not in self._at_hand:
            self._at_hand[digest] = data
            self._at_hand_bytes += len(data)

    def expect(self, digests: Iterable[str]) -> None:
        """Some of these will be opened, in about this order, so one query can fetch several."""
        wanted = list(dict.fromkeys(digests))
        for start in range(0, len(wanted), _FETCHED_TOGETHER):
            together = wanted[start : start + _FETCHED_TOGETHER]
            self._expected.update(dict.fromkeys(together, together))

    def _load(self, digest: str) -> BinaryIO | None:
        if together := self._expected.get(digest):
            for each in together:
                self._expected.pop(each, None)
            self._fetched = self._shelf.load_rows(together)
        data = self._fetched.get(digest)
        return self._shelf.load(digest) if data is None else io.BytesIO(data)

    def open(self, digest: str) -> BinaryIO:
        if (data := self._at_hand.get(digest)) is not None:
            return io.BytesIO(data)
        if (row := self._rows.get(digest)) and row[2] is not None:
            return io.BytesIO(row[2])
        if path := self._in_place.get(digest):
            return open(path, "rb")
        source = self._load(digest)
        if source is None:
            raise LostBlob("missing")
        if digest_stream(source) != digest:
            source.close()
            raise LostBlob("damaged")
        if isinstance(source, io.BytesIO):
            self._keep_at_hand(digest, source.getvalue())
        source.seek(0)
        return source

    def get(self, digest: str) -> bytes:
        with self.open(digest) as source:
            return source.read()

    def put_json(self, value: Json) -> str:
        return self.put(canonical(value).encode())

    def get_json(self, digest: str) -> Json:
        return json.loads(self.get(digest))

    def put_arguments(self, arguments: JsonObject) -> str:
        return self.put_json(_split(arguments, self.put))

    def parts_of_arguments(self, digest: str) -> Iterator[str]:
        yield digest
        yield from self.get_json(digest)["long"].values()

    def get_arguments(self, digest: str) -> dict[str, Json]:
        stored = self.get_json(digest)
        long = {name: self.get(part).decode() for name, part in stored["long"].items()}
        return {**stored["short"], **long}


def no_room(quota_bytes: float) -> Failure:
    return Failure(
        "too_large",
        f"What it takes to undo this does not fit in the quota of {quota_bytes:,.0f} bytes, "
        "beside the undo data that is still guaranteed.",
        hint="Tell the person. They can raise `quota` under [retention], or do this themselves.",
    )


def changed_while_saved() -> Failure:
    message = "A file changed while it was being saved."
    return Failure("conflict", message, hint="Try the call again.")


def arguments_digest(arguments: JsonObject) -> str:
    """The digest that `put_arguments` would give, without saving anything."""
    return digest_of(canonical(_split(arguments, digest_of)).encode())


def _split(arguments: JsonObject, put: Callable[[bytes], str]) -> Json:
    """Set long strings apart, so that text is stored once as an argument and as a file."""
    long = {
        name: put(value.encode())
        for name, value in arguments.items()
        if isinstance(value, str) and len(value) > _LONG_STRING
    }
    return {"long": long, "short": {k: v for k, v in arguments.items() if k not in long}}
