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
        """Whether a path or glob names this resource, a folder around it, or a thing inside it."""
        return bool(ResourceIndex([self]).matching(pattern))


class ResourceIndex:
    """Finds the resources that a pattern names. A plain path takes a look-up, not a scan."""

    def __init__(self, resources: Iterable[Resource]) -> None:
        self._at: dict[str, list[Resource]] = {}
        self._by_key: dict[str, list[Resource]] = {}
        self._by_name: dict[str, list[Resource]] = {}
        """`_by_key` and `_by_name` also list each resource under the folders around it."""
        for resource in resources:
            for text, index in zip(resource, (self._by_key, self._by_name), strict=True):
                self._at.setdefault(text := _comparable(text), []).append(resource)
                for part in (text, *enclosing(text)):
                    index.setdefault(part, []).append(resource)

    def matching(self, pattern: str) -> set[Resource]:
        """The resources that a path or glob names. See `Resource.matches`."""
        pattern = _comparable(pattern).removeprefix("./").rstrip("/")
        found = {around for outer in enclosing(pattern) for around in self._at.get(outer, ())}
        # A relative pattern never sees the folders above the root.
        absolute = pattern.startswith("/") or pattern[1:3] == ":/"
        index = self._by_key if absolute else self._by_name
        # Only `**/` looks deeper, so that forcing `README.md` leaves `docs/README.md` alone.
        bare = pattern.removeprefix("**/")
        # The pattern is also taken literally, because `app/[id]` is a valid glob too.
        parts = [bare]
        if bare != pattern:
            parts += (part for part in index if part.endswith(f"/{bare}"))
        for glob in {bare, pattern, pattern.replace("/**/", "/")}:
            if "*" in glob or "?" in glob or "[" in glob:
                parts += (part for part in index if fnmatchcase(part, glob))
        return found.union(*(index.get(part, ()) for part in parts))


def _comparable(text: str) -> str:
    return unicodedata.normalize("NFC", text).replace("\\", "/")


def enclosing(key: str) -> Iterator[str]:
    """The keys that contain a key, innermost first."""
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
        """Whether any of these resources equals, contains or lies inside one of the set."""
        return bool(self._keys) and any(
            key in self._keys or key in self._around or not self._keys.isdisjoint(enclosing(key))
            for key, _ in resources
        )
