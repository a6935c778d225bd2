"""A bucket as a unit's prepared steps would leave it, and saving what those steps replace."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from threading import Lock
from typing import BinaryIO

from counterfoil.backend import Blobs, Failure, Resource
from counterfoil.tools.buckets.listing import Listed
from counterfoil.tools.buckets.records import MAX_SHOWN_BYTES, NO_VERSION, Edit, Object, named
from counterfoil.tools.buckets.store import Store, in_parallel

ERASES_VERSION = "has an old version that any write erases, since versioning is suspended"


class View:
    """Every call blocks."""

    def __init__(self, store: Store, blobs: Blobs) -> None:
        self.store = store
        self.staged: dict[str, Object | None] = {}
        self.seen: dict[str, Object | None] = {}
        """What the bucket held when this unit asked."""
        self.listed: dict[str, Listed] = {}
        self.is_preview = blobs.is_preview
        self._blobs = blobs
        self._using_blobs = Lock()

    @cached_property
    def _versioning(self) -> str:
        return self.store.versioning()

    @property
    def versioned(self) -> bool:
        return self._versioning == "Enabled"

    def resource(self, key: str) -> Resource:
        return self.store.settings.resource(key)

    def look(self, keys: Sequence[str]) -> list[Object | None]:
        unseen = [key for key in keys if key not in self.staged and key not in self.seen]
        self.seen.update(zip(unseen, in_parallel(self.store.look, unseen), strict=True))
        return [self.staged[key] if key in self.staged else self.seen[key] for key in keys]

    def has_version(self, item: Object) -> bool:
        """Whether the store still keeps a version. Another may have taken the id `null`."""
        if (listed := self.listed.get(item.key)) and listed.has(item):
            return True
        found = self.store.look(item.key, item.version_id, briefly=True)
        return found is not None and found.etag == item.etag

    def object_above(self, key: str) -> str | None:
        """Name an object that is where a key's folder would be.

        A store that is built on folders may turn that object into the folder. Amazon does not.
        """
        if self.store.settings.endpoint is None:
            return None
        above = [key[:at] for at, character in enumerate(key) if character == "/" and key[at + 1 :]]
        return next((item.key for item in self.look(above) if item), None)

    def would_erase_version(self, edit: Edit) -> bool:
        """While versioning is suspended, a write replaces the version `null`, however old."""
        if self._versioning != "Suspended" or edit.key in self.staged:
            return False
        if edit.before and edit.before.version_id == NO_VERSION:
            return False
        old = self.store.look(edit.key, NO_VERSION, briefly=True)
        return old is not None and not (edit.after and edit.after.etag == old.etag)

    def stage(self, edits: Sequence[Edit]) -> None:
        """Only in a preview do a unit's steps build on one another."""
        for key, _, after in edits if self.is_preview else ():
            self.staged[key] = after and replace(after, key=key, modified="")

    def put(self, data: bytes) -> str:
        with self._using_blobs:
            return self._blobs.put(data)

    def open(self, digest: str) -> BinaryIO:
        with self._using_blobs:
            return self._blobs.open(digest)

    def why_not_saved(self, objects: Sequence[Object]) -> str:
        """Say, as a clause, why these objects could not be put back. Empty if they could."""
        for item in objects:
            if item.obstacle:
                return f"{item.key} {item.obstacle}"
        size = sum(item.size for item in objects if not (item.blob or self._stays(item)))
        if size <= self.store.settings.save_limit:
            return ""
        return (
            f"the bucket keeps no versions, and a copy of {named([item.key for item in objects])} "
            f"would take {size:,} bytes, which is more than its `save_limit`"
        )

    def _stays(self, item: Object) -> bool:
        """Whether the store keeps an object's contents. Not all keep a folder's empty marker."""
        return self.versioned and item.size > 0

    def saving(self, edits: Sequence[Edit]) -> list[Edit]:
        """Return the edits, with all that it takes to put back what they replace."""

        def save(edit: Edit) -> Edit:
            if (item := edit.before) is None or not item.modified:
                return edit
            item = replace(item, in_store=self._stays(item))
            if len(edits) == 1:
                item = self.to_show(item)
            if not (item.in_store or self.is_preview):
                item = self._downloaded(item)
            return edit._replace(before=item)

        return in_parallel(save, edits)

    def to_show(self, item: Object) -> Object:
        """Save an object's contents for a diff, if it is small."""
        return self._downloaded(item) if item.modified and item.size <= MAX_SHOWN_BYTES else item

    def _downloaded(self, item: Object) -> Object:
        if item.blob:
            return item
        if item.size <= MAX_SHOWN_BYTES:
            data = b"".join(self.store.contents(item)) if item.size else b""
            return replace(item, blob=self.put(data))
        try:
            with tempfile.TemporaryDirectory(prefix="counterfoil-") as folder:
                with (path := Path(folder, "object")).open("wb") as file:
                    file.writelines(self.store.contents(item))
                with self._using_blobs:
                    return replace(item, blob=self._blobs.put_file(str(path)))
        except OSError as error:
            message = f"A copy of {item.key} cannot be saved: {error.strerror}."
            raise Failure("too_large", message) from None
