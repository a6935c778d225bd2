"""Reading content-addressed payloads: arguments, prior contents, undo data and replies."""

import hashlib
import io
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from typing import BinaryIO

from counterfoil.ledger import packing
from counterfoil.ledger.store import PayloadStore
from counterfoil.registry.contract import LostBlob
from counterfoil.support.durable import digest_stream
from counterfoil.support.values import Json, JsonObject, canonical, digest_of

INLINE_BYTES = 64 * 1024
"""Up to this size a payload is a row, which commits with its intent and needs no extra sync."""
MEMORY_BYTES = 8 * 1024 * 1024
"""How much of its payloads one piece of work keeps in memory, for each purpose."""
_LONG_STRING = 1024
_BATCH_SIZE = 100
_PIECE_BYTES = 128 * 1024
_UNPACKED_ONCE_BYTES = 2 * 1024 * 1024


class Payloads:
    """Reads stored payloads for one piece of work, and checks each against its digest."""

    def __init__(self, payload_store: PayloadStore) -> None:
        self._payload_store = payload_store
        self._cache: dict[str, bytes] = {}
        """Small payloads that have been read and checked."""
        self._cache_bytes = 0
        self._expected: dict[str, Sequence[str]] = {}
        """Maps each payload that is expected but not yet fetched to the batch to fetch it with."""
        self._fetched: dict[str, bytes] = {}

    def expect(self, digests: Iterable[str]) -> None:
        """Announce payloads that may be opened in about this order, so one query fetches many."""
        wanted = list(dict.fromkeys(digests))
        for start in range(0, len(wanted), _BATCH_SIZE):
            batch = wanted[start : start + _BATCH_SIZE]
            self._expected.update(dict.fromkeys(batch, batch))

    def _load(self, digest: str) -> BinaryIO | None:
        if batch := self._expected.get(digest):
            for member in batch:
                self._expected.pop(member, None)
            self._fetched = self._payload_store.load_rows(batch)
        data = self._fetched.get(digest)
        return self._payload_store.load(digest) if data is None else io.BytesIO(data)

    def open(self, digest: str) -> BinaryIO:
        """Open a payload. Raises `LostBlob` if it is missing or damaged."""
        if (data := self._cache.get(digest)) is not None:
            return io.BytesIO(data)
        source = self._checked(digest, may_have_base=True)
        if isinstance(source, io.BytesIO) and self._cache_bytes < MEMORY_BYTES:
            self._cache[digest] = source.getvalue()
            self._cache_bytes += len(self._cache[digest])
        return source

    def _checked(self, digest: str, *, may_have_base: bool) -> BinaryIO:
        if (stored := self._load(digest)) is None:
            raise LostBlob("missing")
        if isinstance(stored, io.BytesIO) and digest_of(stored.getvalue()) == digest:
            return stored
        with ExitStack() as unless_returned:
            unless_returned.enter_context(stored)
            if (header := packing.read_header(digest, stored)) is None:
                source, found = stored, digest_stream(stored)
                source.seek(0)
            elif header.base and not may_have_base:
                raise LostBlob("damaged")
            else:
                source, found = self._unpacked(stored, header.base)
            if found != digest:
                raise LostBlob("damaged")
            if not isinstance(source, io.BytesIO) or source is stored:
                unless_returned.pop_all()
            return source

    def _unpacked(self, stored: BinaryIO, base: str | None) -> tuple[BinaryIO, str]:
        """Return a packed payload's contents, and their digest. A large one is unpacked twice."""
        base_data, start = None, stored.tell()
        if base:
            with self._checked(base, may_have_base=False) as source:
                base_data = source.read()
        try:
            stream, seen = packing.unpacking(stored, base_data), hashlib.sha256()
            kept = io.BytesIO()
            while chunk := stream.read(_PIECE_BYTES):
                seen.update(chunk)
                if kept.tell() <= _UNPACKED_ONCE_BYTES:
                    kept.write(chunk)
        except packing.DAMAGE:
            raise LostBlob("damaged") from None
        if kept.tell() <= _UNPACKED_ONCE_BYTES:
            kept.seek(0)
            return kept, seen.hexdigest()
        stored.seek(start)
        return io.BufferedReader(packing.unpacking(stored, base_data)), seen.hexdigest()  # type: ignore[type-var]

    def is_intact(self, digest: str) -> bool:
        """Whether a payload is stored, and has the contents that its digest stands for."""
        try:
            self._checked(digest, may_have_base=True).close()
        except LostBlob:
            return False
        return True

    def get(self, digest: str) -> bytes:
        with self.open(digest) as source:
            return source.read()

    def get_json(self, digest: str) -> Json:
        return json.loads(self.get(digest))

    def parts_of_arguments(self, digest: str) -> Iterator[str]:
        """Yield the digest of saved arguments, and those of their long strings."""
        yield digest
        yield from self.get_json(digest)["long"].values()

    def get_arguments(self, digest: str) -> dict[str, Json]:
        """Read the arguments that `PayloadWriter.put_arguments` saved."""
        stored = self.get_json(digest)
        long = {name: self.get(part).decode() for name, part in stored["long"].items()}
        return {**stored["short"], **long}


def arguments_digest(arguments: JsonObject) -> str:
    """The digest that `PayloadWriter.put_arguments` would give, without saving anything."""
    return digest_of(canonical(split_arguments(arguments, digest_of)).encode())


def split_arguments(arguments: JsonObject, put: Callable[[bytes], str]) -> Json:
    """Replace long strings by the digests that `put` gives.

    A text that is both an argument and a file's contents is then stored once.
    """
    long = {
        name: put(value.encode())
        for name, value in arguments.items()
        if isinstance(value, str) and len(value) > _LONG_STRING
    }
    return {"long": long, "short": {k: v for k, v in arguments.items() if k not in long}}
