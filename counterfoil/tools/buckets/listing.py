"""Learning about many keys from one listing. Every call blocks.

A listing is only a shortcut. Some stores misspell an odd key, which then seems to be missing.
"""

import os
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from itertools import islice

from counterfoil.backend import Json
from counterfoil.tools.buckets.records import NO_VERSION, Object
from counterfoil.tools.buckets.store import Store, in_parallel

FEWEST_KEYS = 20
"""For fewer keys than this, a request for each is quicker."""
_KEYS_FOR_A_PAGE = 100


@dataclass
class Listed:
    """What a listing shows of one key."""

    versions: dict[str, str] = field(default_factory=dict)
    """The ETag of each version, newest first, without the delete markers."""
    current: str | None = None
    """None if the key holds nothing."""

    def has(self, item: Object) -> bool:
        return self.versions.get(item.version_id) == item.etag

    def holds(self, item: Object) -> bool:
        return self.current == item.version_id and self.has(item)


def list_together(store: Store, keys: Collection[str], *, versions: bool) -> dict[str, Listed]:
    """List what the keys start with. Returns nothing if that would be the slower way."""
    if len(keys) < FEWEST_KEYS:
        return {}
    operation = "list_object_versions" if versions else "list_objects_v2"
    start = os.path.commonprefix(list(keys))  # noqa: RUF071 - a prefix need not end at a /
    found = {key: Listed() for key in keys}
    for page in islice(store.pages(operation, start), 1 + len(keys) // _KEYS_FOR_A_PAGE):
        _add(found, page.get("Versions" if versions else "Contents", ()))
        if not page["IsTruncated"]:
            return found
    return {}


def versions_of(store: Store, keys: Collection[str]) -> dict[str, Listed]:
    """List the versions of each key, in whichever way is quicker."""

    def alone(key: str) -> tuple[str, Listed]:
        found = {key: Listed()}
        for page in store.pages("list_object_versions", key, size=100):
            _add(found, page.get("Versions", ()))
            # A key comes before all those that start with it, of which there may be millions.
            if page.get("NextKeyMarker") != key:
                break
        return key, found[key]

    return list_together(store, keys, versions=True) or dict(in_parallel(alone, list(keys)))


def _add(found: dict[str, Listed], entries: Iterable[Json]) -> None:
    for entry in entries:
        if listed := found.get(entry["Key"]):
            version = entry.get("VersionId") or NO_VERSION
            listed.versions[version] = entry.get("ETag", "").strip('"')
            if entry.get("IsLatest", True):
                listed.current = version
