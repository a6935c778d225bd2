"""Moving the large values in undo data out to blobs, so that each is stored once.

The same reply appears several times: as a `before` read, as the state that the write found, and
again in the record of each undo.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice

from anyio import to_thread

from counterfoil.registry.contract import Blobs
from counterfoil.support.values import Json, JsonObject, canonical

_LONG_TEXT_CHARACTERS = 16_384
_MANY_VALUES = 2000
_MOST_LINES = 20_000
_ENVELOPE_FIELDS = 32
"""A list or an object with at most this many entries may be just a wrapper around a large value."""

Saved = list[tuple[list[Json], str]]
"""For each value that was moved to a blob: its path in the undo data, and the blob's digest."""


@dataclass
class BlobExtractor:
    """Takes out long strings and large JSON documents, and then saves them as blobs."""

    blobs: Blobs
    _found: list[tuple[list[Json], Json]] = field(default_factory=list)
    _digests: dict[int, str] = field(default_factory=dict)

    def extract(self, value: Json, place: list[Json]) -> Json:
        """Return a copy of `value` in which each large part is replaced by null."""
        is_long = isinstance(value, str) and len(value) > _LONG_TEXT_CHARACTERS
        if is_long or _is_document(value):
            self._found.append((place, value))
        elif isinstance(value, dict):
            return {key: self.extract(child, [*place, key]) for key, child in value.items()}
        elif isinstance(value, list):
            return [self.extract(child, [*place, at]) for at, child in enumerate(value)]
        else:
            return value
        return None

    async def save(self) -> tuple[Saved, Saved]:
        """Save what was taken out, and return the texts and the documents."""
        texts: Saved = []
        documents: Saved = []
        for place, value in self._found:
            digest = await to_thread.run_sync(self._save, value)
            (texts if isinstance(value, str) else documents).append((place, digest))
        return texts, documents

    def _save(self, value: Json) -> str:
        if id(value) not in self._digests:
            text = value if isinstance(value, str) else canonical(value)
            self._digests[id(value)] = self.blobs.put(text.encode())
        return self._digests[id(value)]


def put_back(data: JsonObject, texts: Saved, documents: Saved, blobs: Blobs) -> None:
    """Load the saved values back into `data`, in place. Raises `LostBlob`.

    Paths that held equal values share one Python object.
    """
    for saved, parse in ((texts, bytes.decode), (documents, json.loads)):
        loaded: dict[str, Json] = {}
        for place, digest in saved:
            if digest not in loaded:
                with blobs.open(digest) as source:
                    loaded[digest] = parse(source.read())
            holder: Json = data
            for key in place[:-1]:
                holder = holder[key]
            holder[place[-1]] = loaded[digest]


def _is_document(value: Json) -> bool:
    if not is_large(value):
        return False
    return len(value) > _ENVELOPE_FIELDS or not any(map(is_large, _children(value)))


def is_too_large_to_indent(value: Json) -> bool:
    """Whether printing one line per value would multiply its size, and be too long to read."""
    return is_large(value, _MOST_LINES)


def is_large(value: Json, most: int = _MANY_VALUES) -> bool:
    """Whether more than `most` values are nested in `value`."""
    return any(True for _ in islice(_descendants(value), most, None))


def _children(value: Json) -> Iterator[Json]:
    if isinstance(value, dict | list):
        yield from value.values() if isinstance(value, dict) else value


def _descendants(value: Json) -> Iterator[Json]:
    waiting = [value]
    while waiting:
        for child in _children(waiting.pop()):
            yield child
            waiting.append(child)
