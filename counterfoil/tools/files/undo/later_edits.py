"""Comparing a file with what an effect wrote there, when someone has changed it since."""

from contextlib import suppress
from functools import cached_property

from counterfoil.registry.contract import LostBlob
from counterfoil.support.values import digest_of, fingerprint
from counterfoil.tools.files.diffs import saved_contents
from counterfoil.tools.files.disk.evidence import is_torn
from counterfoil.tools.files.merging import three_way
from counterfoil.tools.files.merging.languages import reader_for
from counterfoil.tools.files.merging.three_way import MAX_MERGE_BYTES, Unmergeable
from counterfoil.tools.files.nodes import Node
from counterfoil.tools.files.text import encodings, similarity
from counterfoil.tools.files.text.hunks import hunks
from counterfoil.tools.files.view import View


class LaterEdits:
    """`before` is `None` if the effect created the file."""

    def __init__(
        self, view: View, path: str, current: Node, before: Node | None, after: Node
    ) -> None:
        self.path = path
        self._view = view
        self._current, self._before, self._after = current, before, after

    @cached_property
    def _versions(self) -> tuple[bytes, bytes, bytes]:
        """What the effect wrote, what that replaced, and what is there. Raises `Unmergeable`."""
        nodes = [node for node in (self._current, self._before, self._after) if node]
        if any(node.kind != "file" for node in nodes):
            raise Unmergeable("it is not text")
        if any(node.size > MAX_MERGE_BYTES for node in nodes):
            raise Unmergeable("it is too large to merge")
        old = saved_contents(self._before, self._view.blobs)
        try:
            return saved_contents(self._after, self._view.blobs), old, self._view.read(self.path)
        except LostBlob as lost:
            raise Unmergeable(f"the saved copy to compare it with is {lost}") from None

    def _is_torn(self) -> bool:
        """Whether an earlier undo died while it was writing this file in place."""
        new, old, now = self._versions
        return self._current.links > 1 and is_torn(now, new, old, on_a_page=True)

    def merged(self) -> bytes:
        """Return the file without the effect's edit. Raises `Unmergeable`."""
        return (
            self._versions[1]
            if self._is_torn()
            else three_way.merge(*self._versions, path=self.path)
        )

    def is_partly_undone(self, merged: bytes) -> bool:
        """Whether a file that merges may lack some of the effect's edit already."""
        new, old, now = self._versions
        if self._is_torn() or not three_way.lacks(now, old, new, path=self.path):
            return False
        # Later edits of the next lines leave that in doubt. Making the edit again settles it.
        with suppress(Unmergeable):
            return three_way.merge(old, new, merged, path=self.path) != now
        return True

    def are_only_formatting(self) -> bool:
        with suppress(Unmergeable):
            if reader_for(self.path):
                new, _, now = self._versions
                return three_way.differs_only_in_format(new, now, self.path)
        return False

    def holds_added_lines(self) -> bool:
        with suppress(Unmergeable):
            new, old, now = self._versions
            return similarity.holds_added_lines(now, old, new)
        return False

    def is_same_text(self) -> bool:
        """Whether the file is still the text that was edited, and not something in its place."""
        with suppress(Unmergeable):
            new, _, now = self._versions
            written, found = encodings.decode_start(new), encodings.decode_start(now)
            if written is not None and found is not None:
                lines = similarity.worded_lines(new)
                is_alike = 3 * len(lines & similarity.worded_lines(now)) >= len(lines)
                return is_alike or similarity.resembles(found, similarity.sample(written))
        return False

    def overruled(self) -> tuple[bytes, str] | None:
        """Return the file without the effect's edit, and without the later edits that clash.

        With it comes a digest of the lines that change. `None` means that nothing can be kept.
        """
        with suppress(Unmergeable):
            if self.is_same_text():
                merged = three_way.overrule(*self._versions, path=self.path)
                return merged, _digest_of_changes(self._versions[2], merged)
        return None


def _digest_of_changes(old: bytes, new: bytes) -> str:
    before, after = ([digest_of(line) for line in data.split(b"\n")] for data in (old, new))
    return fingerprint([(before[start:end], lines) for start, end, lines in hunks(before, after)])
