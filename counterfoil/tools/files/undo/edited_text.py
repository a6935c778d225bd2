"""An edit of a text file, seen as the hunks of its diff, each of which can be undone alone."""

from collections.abc import Container, Iterable, Sequence
from itertools import chain

from counterfoil.registry.contract import Blobs
from counterfoil.registry.resources import Resource
from counterfoil.tools.files import diffs
from counterfoil.tools.files.access import credentials
from counterfoil.tools.files.merging.regions import inseparable, most_that_fit
from counterfoil.tools.files.merging.three_way import MAX_MERGE_BYTES, Unmergeable, merge
from counterfoil.tools.files.script import Op
from counterfoil.tools.files.text.encodings import decode_losslessly, split_lines
from counterfoil.tools.files.text.hunks import Hunk, apply

_UNTRIED = "there are too many clashes in the file to look at each"


class EditedText:
    """Hunks are numbered from 1, in the order of the diff."""

    def __init__(self, file: Resource, old: str, encoding: str, sections: list[list[Hunk]]) -> None:
        self._file = file
        self._lines = split_lines(old)
        self._encoding = encoding
        self._sections = sections
        self.hunks = dict(enumerate(self._resources(), 1))

    @classmethod
    def of(cls, op: Op, file: Resource, blobs: Blobs) -> "EditedText | None":
        """Return `None` unless the op rewrites a text whose diff is shown. Raises `LostBlob`."""
        nodes = [node for node in (op.before, op.after) if node and node.kind == "file"]
        if len(nodes) < 2 or any(node.database or node.size > MAX_MERGE_BYTES for node in nodes):
            return None
        old, new = (diffs.saved_contents(node, blobs) for node in nodes)
        if credentials.is_credential_file(op.path) and credentials.masked(old) != old:
            return None
        before, after = decode_losslessly(old), decode_losslessly(new)
        if before is None or after is None or before[1] != after[1]:
            return None
        sections = diffs.sections(before[0], after[0])
        return cls(file, *before, sections) if sections else None

    def _resources(self) -> Iterable[Resource]:
        shift = 0
        for number, section in enumerate(self._sections, 1):
            first = section[0].start + shift + 1
            shift += sum(len(hunk.lines) - (hunk.end - hunk.start) for hunk in section)
            last = section[-1].end + shift
            lines = f"lines {first} to {last}" if last > first else f"line {first}"
            yield Resource(f"{self._file.key}/#{number}", f"{self._file.name}, {lines}")

    def with_hunks(self, numbers: Container[int]) -> bytes:
        """Return the file as it would be if only these hunks had been applied."""
        chosen = (each for number, each in enumerate(self._sections, 1) if number in numbers)
        errors = "surrogateescape" if self._encoding == "utf-8" else "strict"
        return "".join(apply(self._lines, chain(*chosen))).encode(self._encoding, errors)

    def groups(self) -> list[list[int]]:
        """Return the hunks' numbers, with those together that make no sense apart."""
        return [[at + 1 for at in group] for group in inseparable(self._lines, self._sections)]

    def clashing(
        self, standing: set[int], groups: Sequence[list[int]], now: bytes, path: str
    ) -> dict[int, str]:
        """Say why each hunk that cannot be taken out of `now` cannot. Not all of `groups` can."""
        written, reasons = self.with_hunks(standing), dict[int, str]()

        def fits(chosen: list[list[int]]) -> bool:
            try:
                merge(written, self.with_hunks(standing.difference(*chosen)), now, path=path)
            except Unmergeable as reason:
                reasons.update(dict.fromkeys(chosen[-1], str(reason)))
                return False
            return True

        halves = groups[: len(groups) // 2], groups[len(groups) // 2 :]
        clean = set(chain(*most_that_fit(halves, fits, len(self._lines))))
        return {at: reasons.get(at, _UNTRIED) for at in chain(*groups) if at not in clean}
