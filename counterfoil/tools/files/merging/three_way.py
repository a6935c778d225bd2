"""Three-way merging of text files. Edits on adjacent lines merge, and any doubt is a conflict."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import NamedTuple, TypeVar

from counterfoil.tools.files.merging.block_merge import merge_by_blocks
from counterfoil.tools.files.merging.blocks import Lines
from counterfoil.tools.files.merging.formatting import Formatting, Source
from counterfoil.tools.files.merging.landmarks import merge_apart
from counterfoil.tools.files.merging.languages import reader_for
from counterfoil.tools.files.merging.languages.syntax import is_broken
from counterfoil.tools.files.merging.languages.tokens import Reader, Unreadable
from counterfoil.tools.files.merging.regions import most_that_fit, separate_edits
from counterfoil.tools.files.merging.siblings import Clash
from counterfoil.tools.files.text.encodings import decode_losslessly, split_lines
from counterfoil.tools.files.text.hunks import Hunk, apply, hunks

MAX_MERGE_BYTES = 16 * 1024 * 1024

T = TypeVar("T")


class Unmergeable(Exception):
    """The edits conflict.

    The message completes the sentence "The file was changed since, and ...".
    """


class _Text(NamedTuple):
    """A file's lines, and the whole-file properties that an editor may change as a side effect."""

    lines: Lines
    encoding: str
    mark: str
    """The byte order mark, if there is one."""
    ending: str | None
    """The line ending, or `None` if the text has no line break."""
    closed: bool
    """Whether the last line ends with a line break."""


def merge(base: bytes, ours: bytes, theirs: bytes, *, path: str = "") -> bytes:
    """Apply both the change from `base` to `ours` and the change from `base` to `theirs`.

    In an undo, `base` is what the effect wrote, `ours` is what it replaced, and `theirs` is the
    file as it is now. If `path` shows the language, mere formatting of theirs gives way to our
    change. Raises `Unmergeable`.
    """
    return _merged(_merge_code, (base, ours, theirs), path)


def overrule(base: bytes, ours: bytes, theirs: bytes, *, path: str = "") -> bytes:
    """Like `merge`, but drop those of their edits that clash. Only what is not text raises."""
    return _merged(_overrule_code, (base, ours, theirs), path)


def differs_only_in_format(one: bytes, other: bytes, path: str) -> bool:
    """Whether two versions of a file are the same code. `path` shows the language."""
    with suppress(Unmergeable, Unreadable):
        if read := reader_for(path):
            first, second = (Source(read, text.lines) for text in _texts((one, other)))
            return first.words == second.words
    return False


def stops_parsing(old: bytes, new: bytes, path: str) -> bool:
    """Whether a file parses in one version, and not in the next."""
    with suppress(Unmergeable):
        before, after = _texts((old, new))
        return is_broken(after.lines, [before.lines], path)
    return False


def _texts(versions: Sequence[bytes]) -> list[_Text]:
    decoded = [result for result in map(decode_losslessly, versions) if result is not None]
    if len(decoded) < len(versions):
        raise Unmergeable("it is not text")
    uniform = all(text.count("\r\n") in (0, text.count("\n")) for text, _ in decoded)
    return [_parse(text, encoding, uniform) for text, encoding in decoded]


def _merged(
    combine: Callable[[Lines, Lines, Lines, str], Sequence[str]],
    versions: Sequence[bytes],
    path: str,
) -> bytes:
    old, our, their = _texts(versions)
    text = "".join(combine(old.lines, our.lines, their.lines, path))
    if not _pick(old.closed, our.closed, their.closed):
        text = text.removesuffix("\n")
    ending = _pick(old.ending, our.ending or old.ending, their.ending or old.ending)
    text = text.replace("\n", ending or "\n")
    encoding, mark = _pick(*((version.encoding, version.mark) for version in (old, our, their)))
    try:
        return (mark + text).encode(
            encoding, "surrogateescape" if encoding == "utf-8" else "strict"
        )
    except UnicodeError:
        raise Unmergeable("its encoding differs") from None


def lacks(text: bytes, old: bytes, new: bytes, *, path: str = "") -> bool:
    """Whether some of the change from `old` to `new` is, or may be, missing from a text."""
    with suppress(Unmergeable):
        if merge(old, new, text) == text:
            return False
    with suppress(Unmergeable, Unreadable):
        if read := reader_for(path):
            sides = Formatting(*(Source(read, each.lines) for each in _texts((new, old, text))))
            plain = sides.theirs.lines
            return tuple(_merge_lines(sides.ours.lines, sides.base.lines, plain)) != plain
    return True


def _parse(text: str, encoding: str, uniform: bool) -> _Text:
    mark = "\ufeff" if text.startswith("\ufeff") else ""
    ending = "\r\n" if uniform and "\r\n" in text else "\n" if "\n" in text else None
    text = text.removeprefix(mark).replace(ending or "\n", "\n")
    closed = not text or text.endswith("\n")
    lines = tuple(split_lines(text if closed else f"{text}\n"))
    return _Text(lines, encoding, mark, ending, closed)


def _pick(base: T, ours: T, theirs: T) -> T:
    return ours if theirs == base else theirs


def _merge_lines(base: Lines, ours: Lines, theirs: Lines) -> Sequence[str]:
    if base in (ours, theirs) or ours == theirs:
        return _pick(base, ours, theirs)
    if (merged := merge_apart(base, ours, theirs)) is not None:
        return merged
    try:
        return merge_by_blocks(base, ours, theirs)
    except Clash as clash:
        raise Unmergeable(clash.reason.format(line=clash.at + 1)) from None


def _merge_code(base: Lines, ours: Lines, theirs: Lines, path: str) -> Sequence[str]:
    if len({base, ours, theirs}) < 3:
        return _pick(base, ours, theirs)
    merged: Sequence[str] | None = None
    # A formatter's comma or semicolon matters to the next line, so close edits are read as code.
    if (read := reader_for(path)) and (merged := merge_apart(base, ours, theirs)) is None:
        with suppress(Unreadable):
            merged = _apart_from_formatting(_merge_lines, (base, ours, theirs), read)
    if merged is None:
        merged = _merge_lines(base, ours, theirs)
    if is_broken(merged, (ours, theirs), path):
        raise Unmergeable("it would no longer parse")
    return merged


def _overrule_code(base: Lines, ours: Lines, theirs: Lines, path: str) -> Sequence[str]:
    combine = partial(_overrule_lines, path=path)
    with suppress(Unreadable, Unmergeable):
        if read := reader_for(path):
            merged = _apart_from_formatting(combine, (base, ours, theirs), read)
            if not is_broken(merged, (ours, theirs), path):
                return merged
    return combine(base, ours, theirs)


def _apart_from_formatting(
    combine: Callable[[Lines, Lines, Lines], Sequence[str]], versions: Sequence[Lines], read: Reader
) -> Lines:
    base, ours, theirs = (Source(read, lines) for lines in versions)
    if base.words != ours.words == theirs.words:
        return theirs.lines
    sides = Formatting(base, ours, theirs)
    merged = combine(sides.base.lines, sides.ours.lines, sides.theirs.lines)
    if sides.is_cut_off(merged):
        raise Unmergeable("the line before one that has to come back now ends differently")
    return sides.put_back(merged)


def _overrule_lines(base: Lines, ours: Lines, theirs: Lines, path: str) -> Sequence[str]:
    """Keep as many of their edits as merge, and leave a text that parses."""

    def with_only(edits: list[list[Hunk]]) -> Sequence[str]:
        return _merge_lines(base, ours, tuple(apply(base, sorted(chain(*edits)))))

    def fits(edits: list[list[Hunk]]) -> bool:
        with suppress(Unmergeable):
            return not is_broken(with_only(edits), (ours, theirs), path)
        return False

    touched = {at for hunk in hunks(base, ours) for at in range(hunk.start, hunk.end + 1)}
    far, near = list[list[Hunk]](), list[list[Hunk]]()
    for edit in separate_edits(base, theirs):
        is_far = all(touched.isdisjoint(range(hunk.start, hunk.end + 1)) for hunk in edit)
        (far if is_far else near).append(edit)
    return with_only(most_that_fit([far, near], fits, len(base)))
