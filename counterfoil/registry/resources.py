"""The things that effects touch, and when two of them overlap."""

import unicodedata
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from typing import NamedTuple


class Resource(NamedTuple):
    """Something that an effect touches. Resources nest: `a/b` lies inside `a`."""

    key: str
    """Unique across all targets, with `/` between its parts."""
    name: str
    """The short form that people read and write globs against."""

    def matches(self, pattern: str) -> bool:
        """Whether a path or glob names this, a folder around it, or something inside it."""
        pattern = _comparable(pattern).removeprefix("./").rstrip("/")
        key, name = _comparable(self.key), _comparable(self.name)
        if pattern.startswith((f"{key}/", f"{name}/")):
            return True
        # A relative pattern never sees the folders above the root.
        absolute = pattern.startswith("/") or pattern[1:3] == ":/"
        subject = key if absolute else name
        # Only `**/` looks deeper, so that forcing `README.md` leaves `docs/README.md` alone.
        bare = pattern.removeprefix("**/")
        # The literal comparison comes first because `app/[id]` is also a valid glob.
        return any(
            part == bare
            or fnmatchcase(part, bare)
            or (bare != pattern and (part.endswith(f"/{bare}") or fnmatchcase(part, pattern)))
            for part in (subject, *enclosing(subject))
        )


def _comparable(text: str) -> str:
    return unicodedata.normalize("NFC", text).replace("\\", "/")


def enclosing(key: str) -> Iterator[str]:
    """The keys that contain this one, innermost first."""
    while key := key.rpartition("/")[0]:
        yield key


class Footprint:
    """A set of resources that answers overlap questions in time independent of its size."""

    def __init__(self, resources: Iterable[Resource] = ()) -> None:
        self._keys: set[str] = set()
        self._around: set[str] = set()
        self.add(resources)

    def add(self, resources: Iterable[Resource]) -> None:
        for key, _ in resources:
            self._keys.add(key)
            for outer in enclosing(key):
                if outer in self._around:
                    break
                self._around.add(outer)

    def overlaps(self, resources: Iterable[Resource]) -> bool:
        return bool(self._keys) and any(
            key in self._keys or key in self._around or not self._keys.isdisjoint(enclosing(key))
            for key, _ in resources
        )
