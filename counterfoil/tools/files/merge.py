"""Three-way merging by lines. Edits on adjacent lines merge; any doubt is a conflict."""

from collections.abc import Iterator, Sequence
from itertools import pairwise, product
from typing import NamedTuple, TypeVar

from counterfoil.tools.files.hunks import Hunk, hunks, hunks_from_the_end
from counterfoil.tools.files.text import lossless, split_lines

MAX_MERGE_BYTES = 16 * 1024 * 1024

T = TypeVar("T")


class Unmergeable(Exception):
    """Its text completes the sentence "The file was changed since, and ..."."""


class _Text(NamedTuple):
    """Lines, and the whole-file traits that an editor may change without meaning an edit."""

    lines: list[str]
    encoding: str
    mark: str
    ending: str | None
    """`None` if there is no line ending to go by."""
    closed: bool


def merge(base: bytes, ours: bytes, theirs: bytes) -> bytes:
    """Apply both the change from `base` to `ours` and the one from `base` to `theirs`."""
    decoded = [each for each in map(lossless, (base, ours, theirs)) if each is not None]
    if len(decoded) < 3:
        raise Unmergeable("it is not text")
    uniform = all(text.count("\r\n") in (0, text.count("\n")) for text, _ in decoded)
    old, our, their = (_parse(text, encoding, uniform) for text, encoding in decoded)
    text = "".join(_merge_lines(old.lines, our.lines, their.lines))
    if not _pick(old.closed, our.closed, their.closed):
        text = text.removesuffix("\n")
    ending = _pick(old.ending, our.ending or old.ending, their.ending or old.ending)
    text = text.replace("\n", ending or "\n")
    encoding, mark = _pick(*((each.encoding, each.mark) for each in (old, our, their)))
    try:
        return (mark + text).encode(
            encoding, "surrogateescape" if encoding == "utf-8" else "strict"
        )
    except UnicodeError:
        raise Unmergeable("its encoding differs") from None


def lacks(text: bytes, old: bytes, new: bytes) -> bool:
    """Whether some of the change from `old` to `new` is missing from a text, or may be."""
    try:
        return merge(old, new, text) != text
    except Unmergeable:
        return True


def _parse(text: str, encoding: str, uniform: bool) -> _Text:
    mark = "\ufeff" if text.startswith("\ufeff") else ""
    ending = "\r\n" if uniform and "\r\n" in text else "\n" if "\n" in text else None
    text = text.removeprefix(mark).replace(ending or "\n", "\n")
    closed = not text or text.endswith("\n")
    return _Text(split_lines(text if closed else f"{text}\n"), encoding, mark, ending, closed)


def _pick(base: T, ours: T, theirs: T) -> T:
    return ours if theirs == base else theirs


def _merge_lines(base: list[str], ours: list[str], theirs: list[str]) -> list[str]:
    # Where lines repeat, a diff has to choose which copy changed. The merge is trusted only if
    # it comes out the same whichever end each diff starts from.
    readings = [
        {tuple(compare(base, side)) for compare in (hunks, hunks_from_the_end)}
        for side in (ours, theirs)
    ]
    results = [_combine(base, our, their) for our, their in product(*readings)]
    merged = [result for result in results if result is not None]
    if not merged:
        raise Unmergeable("lines were added among those that have to be taken back")
    if any(result != merged[0] for result in merged):
        raise Unmergeable("repeated lines make it unclear which are whose")
    return merged[0]


def _combine(base: list[str], ours: Sequence[Hunk], theirs: Sequence[Hunk]) -> list[str] | None:
    """`None` if one side inserts in the middle of the other's change."""
    our_parts, their_parts = set(_by_line(ours)), set(_by_line(theirs))
    _check_nothing_moved(base, our_parts & their_parts, their_parts - our_parts)
    ordered = sorted(our_parts | their_parts)
    insertions = [hunk for hunk in ordered if hunk.start == hunk.end]
    replacements = [hunk for hunk in ordered if hunk.start != hunk.end]
    for one, other in (*pairwise(insertions), *pairwise(replacements)):
        if other.start < one.end or other.start == one.start:
            raise Unmergeable(f"the edits meet at line {other.start + 1}")
    for one, other in pairwise(ordered):
        if one.end == other.start and (_repeats(one, other) or _repeats(other, one)):
            raise Unmergeable(f"the edits meet at line {other.start + 1}")
    interior = {at for hunk in (*ours, *theirs) for at in range(hunk.start + 1, hunk.end)}
    if any(hunk.start in interior for hunk in insertions):
        return None
    merged: list[str] = []
    position = 0
    for hunk in ordered:
        merged += (*base[position : hunk.start], *hunk.lines)
        position = hunk.end
    return merged + base[position:]


def _by_line(side: Sequence[Hunk]) -> Iterator[Hunk]:
    """Split line-for-line changes, so that a line changed alike on both sides is no conflict."""
    for hunk in side:
        if hunk.end - hunk.start == len(hunk.lines):
            yield from (Hunk(at, at + 1, (line,)) for at, line in enumerate(hunk.lines, hunk.start))
        else:
            yield hunk


def _repeats(insertion: Hunk, neighbour: Hunk) -> bool:
    """Whether a neighbouring edit already holds lines that an insertion would add again."""
    added = {line for line in insertion.lines if line.strip()}
    return insertion.start == insertion.end and not added.isdisjoint(neighbour.lines)


def _check_nothing_moved(base: list[str], shared: set[Hunk], theirs_alone: set[Hunk]) -> None:
    """Lines that both sides remove are not gone if the other side put them somewhere else."""
    removed = {line for hunk in shared for line in base[hunk.start : hunk.end] if line.strip()}
    if any(not removed.isdisjoint(hunk.lines) for hunk in theirs_alone):
        raise Unmergeable("the lines that have to be taken back were moved")
