"""A bucket as a unit's prepared steps would leave it, and saving what those steps replace."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from threading import Lock
from typing import BinaryIO

from counterfoil.backend import Blobs, Failure, Resource
from counterfoil.tools.buckets.records import MAX_SHOWN_BYTES, Edit, Object, named
from counterfoil.tools.buckets.store import Store, in_parallel


class View:
    """Every call blocks."""

    def __init__(self, store: Store, blobs: Blobs) -> None:
        self.store = store
        self.staged: dict[str, Object | None] = {}
        self._blobs = blobs
        self._using_blobs = Lock()

    @cached_property
    def versioned(self) -> bool:
        return self.store.keeps_versions()

    def resource(self, key: str) -> Resource:
        return self.store.settings.resource(key)

    def look(self, keys: Sequence[str]) -> list[Object | None]:
        stored = [key for key in keys if key not in self.staged]
        found = dict(zip(stored, self.store.look_at_all(stored), strict=True))
        return [found[key] if key in found else self.staged[key] for key in keys]

    def stage(self, edits: Sequence[Edit]) -> None:
        for key, _, after in edits:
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
            if not self._blobs.is_preview:
                item = self.store.with_grants(item)
                item = item if item.in_store else self._downloaded(item)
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
