"""Search-and-replace edits that change nothing outside the lines that they match."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice, repeat

from counterfoil.support.errors import Failure
from counterfoil.support.values import JsonObject, clip, counted, size_text
from counterfoil.tools.files.text import encodings
from counterfoil.tools.files.writing import near_misses
from counterfoil.tools.files.writing.indentation import Match, UnclearIndentation, reindent

_ENDING = re.compile(r"\r?\n")
_NOT_SPACE = re.compile(r"\S")
_BLOCK_CHARACTERS = 64 * 1024

MAX_SEARCHED_BYTES = 2 * 1024**3
"""The limit for one call. Each edit searches the whole file, to be sure of a single match."""
LOOSE_SEARCHES = 16
"""How many searches an edit counts as if it has to ignore each line's indentation."""
MAX_REINDENTED_LINES = 200_000
MAX_REPLACED = 200_000
"""The limit for the matches of one edit that has `replaceAll`."""


class _Work:
    """Limits the work of one call.

    Work is counted and not timed, so that an edit that could be staged can also be committed.
    """

    def __init__(self, path: str, edits: int, size_bytes: int) -> None:
        self._about = f"{path} has {size_text(size_bytes)}, and the call {counted(edits, 'edit')}"
        self._left = MAX_SEARCHED_BYTES
        self._size_bytes = size_bytes
        self._reindented_lines = 0
        self.spend(edits * size_bytes)

    def note_growth(self, text: str) -> None:
        self.spend(max(len(text) - self._size_bytes, 0))

    def note_loose(self, characters: int) -> None:
        self.spend((LOOSE_SEARCHES - 1) * characters)

    def note_reindented(self, old: str, new: str) -> None:
        self._reindented_lines += old.count("\n") + new.count("\n")
        if self._reindented_lines > MAX_REINDENTED_LINES:
            raise Failure(
                "too_large",
                f"At most {MAX_REINDENTED_LINES:,} lines of a call's edits are indented anew.",
                hint="Quote whole lines with the file's own indentation.",
            )

    def spend(self, size_bytes: int) -> None:
        self._left -= size_bytes
        if self._left < 0:
            raise Failure(
                "too_large",
                f"A call's edits may search at most {size_text(MAX_SEARCHED_BYTES)}: the whole "
                f"file for each, and {LOOSE_SEARCHES} times that for one whose indentation is "
                f"not quoted exactly. {self._about}.",
                hint="Send the edits in several calls.",
            )


def edit(path: str, data: bytes, edits: Sequence[JsonObject], named: str | None) -> bytes:
    """Apply edits in order to a file's bytes.

    `named` is the encoding that the call gave, if any.
    """
    work = _Work(path, len(edits), len(data))
    encoding = encodings.choose_encoding(data, named)
    # An edit in ASCII means the same in UTF-8 and in a legacy code page, so bytes that are not
    # UTF-8 can be carried through untouched. Any other edit has to know the encoding.
    plain = all(change["oldText"].isascii() and change["newText"].isascii() for change in edits)
    errors = "surrogateescape" if plain and named is None else "strict"
    try:
        text = data.decode(encoding, errors)
        exact = text.encode(encoding, errors) == data
    except UnicodeError:
        exact = False
    if not exact or (named is None and "\0" in text):
        raise encodings.not_text(path, encoding)
    for number, change in enumerate(edits, 1):
        work.note_growth(text)
        text = _replace(text, change, f"Edit {number} of {path}", work)
    return encodings.encode(text, encoding, errors)


def _replace(text: str, change: JsonObject, label: str, work: _Work) -> str:
    old, new, everywhere = change["oldText"], change["newText"], change.get("replaceAll", False)
    if not (old or text):
        return str(new)
    if not old:
        raise Failure(
            "invalid_arguments",
            f"{label} has an empty oldText.",
            hint="Quote the text next to the place, and repeat it in newText.",
        )
    # If the quote has a carriage return and matches exactly, its line endings are meant literally.
    literal = "\r" in old and old in text
    spans = _find(text, old, label, any_ending=not literal and "\n" in old, everywhere=everywhere)
    if not spans:
        start, end, new = _match_loosely(text, old, new, label, work)
        return "".join((text[:start], _with_endings(new, text, start, end), text[end:]))
    pieces: list[str] = []
    done, added, needs_fitting = 0, 0, _depends_on_its_line(old, new)
    for start, end in spans:
        fitted = new
        if needs_fitting:
            margin = _start_of_line(text, start)
            work.spend(text.find("\n", end) % (len(text) + 1) - margin)
            if margin >= done and text[margin:start].isspace() and old.partition("\n")[0].strip():
                start, fitted = margin, _indented(text, margin, old, new, label, work)
            fitted = fitted if literal else _with_endings(fitted, text, start, end)
        pieces += (text[done:start], fitted)
        done, added = end, added + len(fitted)
        if added > encodings.MAX_TEXT_BYTES:
            limit = size_text(encodings.MAX_TEXT_BYTES)
            raise Failure("too_large", f"{label} would make the text longer than {limit}.")
    return "".join((*pieces, text[done:]))


def _find(
    text: str, old: str, label: str, *, any_ending: bool, everywhere: bool
) -> list[tuple[int, int]]:
    """Return the spans that match a quote. Raises if there are several, unless `everywhere`.

    This uses `str.find`, which unlike a regular expression takes linear time.
    """
    searched = text
    if any_ending:
        old = old.replace("\r\n", "\n")
        searched = text.replace("\r\n", "\n") if "\r" in text else text
    if (at := searched.find(old)) < 0:
        return []
    if not everywhere and (again := searched.find(old, at + 1)) >= 0:
        above = searched.count("\n", 0, at), searched.count("\n", 0, again)
        raise _ambiguous(label, *above, more=" To change every match, set replaceAll.")
    if everywhere and searched.count(old) > MAX_REPLACED:
        raise Failure("too_large", f"{label} matches more than {MAX_REPLACED:,} times.")
    spans, passed, end = [], 0, 0
    while at >= 0:
        if len(searched) == len(text):
            start, end = at, at + len(old)
        else:
            start = _skip(text, end, at - passed)
            end = _skip(text, start, len(old))
        spans.append((start, end))
        at = searched.find(old, passed := at + len(old))
    return spans


def _skip(text: str, start: int, characters: int) -> int:
    """Return the position that is `characters` after `start`, counting a CRLF as one character."""
    while characters:
        end = start + characters
        start, characters = end, text.count("\r\n", start, end + 1)
    return start


def _with_endings(new: str, text: str, start: int, end: int) -> str:
    """Give the new lines the endings of the lines that they replace, or else of a neighbour."""
    endings: Iterator[str] = (found[0] for found in _ENDING.finditer(text, start, end))
    if (last := text.rfind("\n", start, end)) >= 0:
        first = start
    elif (last := text.find("\n", end)) >= 0:
        first = end
    elif (last := text.rfind("\n")) >= 0:
        first = 0
    else:
        return new
    supply = chain(endings, repeat("\r\n" if text.endswith("\r", first, last) else "\n"))
    return _ENDING.sub(lambda _: next(supply), new)


def _match_loosely(text: str, old: str, new: str, label: str, work: _Work) -> tuple[int, int, str]:
    """Match whole lines, ignoring the space around them. Returns the span, and `new` reindented."""
    work.note_loose(len(text))
    mark = int(text.startswith("\ufeff"))
    old, new = old.removeprefix("\ufeff"), new.removeprefix("\ufeff")
    haystack, needle = _stripped(text[mark:]), _stripped(old.removesuffix("\n"))
    at = haystack.find(needle)
    if at < 0 or not old.strip():
        raise near_misses.no_match(label, text, old)
    first = haystack.count("\n", 0, at)
    if (again := haystack.find(needle, at + 1)) >= 0:
        raise _ambiguous(label, first, haystack.count("\n", 0, again))
    start = _after_lines(text, mark, first)
    last = _after_lines(text, start, old.removesuffix("\n").count("\n"))
    line = next(_lines_from(text, last), "")
    if not old.endswith("\n"):
        line = line.removesuffix("\n").removesuffix("\r")
    return start, last + len(line), _indented(text, start, old, new, label, work)


def _stripped(text: str) -> str:
    """Strip each line, and put line feeds around it. This works in blocks, to save memory."""
    blocks, start = [""], 0
    while start <= len(text):
        end = text.find("\n", start + _BLOCK_CHARACTERS) % (len(text) + 1)
        blocks.append("\n".join(map(str.strip, text[start:end].split("\n"))))
        start = end + 1
    return "\n".join([*blocks, ""])


def _after_lines(text: str, start: int, lines: int) -> int:
    """Return the start of the line that is `lines` further down. That line must exist."""
    while lines > (inside := text.count("\n", start, start + _BLOCK_CHARACTERS)):
        start, lines = start + _BLOCK_CHARACTERS, lines - inside
    for _ in range(lines):
        start = text.index("\n", start) + 1
    return start


def _start_of_line(text: str, at: int) -> int:
    return text.rfind("\n", 0, at) + 1 or min(at, int(text.startswith("\ufeff")))


def _depends_on_its_line(old: str, new: str) -> bool:
    """Whether the indentation or the ending of the line that a quote is on affects the result."""
    affects_others = "\n" in new or (old.endswith("\n") and not new)
    shifts = bool(new.strip()) and len(new) - len(new.lstrip()) > len(old) - len(old.lstrip())
    return affects_others or shifts


def _indented(text: str, start: int, old: str, new: str, label: str, work: _Work) -> str:
    """Return `new` with the file's indentation. The quoted lines begin at `start`."""
    work.note_reindented(old, new)
    lines, quoted = _lines_from(text, start), old.split("\n")
    while not quoted[-1].strip():
        quoted.pop()
    found = list(islice(lines, len(quoted)))
    below = _NOT_SPACE.search(text, start + sum(map(len, found)))
    following = next(_lines_from(text, _start_of_line(text, below.start()))) if below else ""
    match = Match(quoted, found, _lines_above(text, start, work), following)
    try:
        return "\n".join(reindent(new.split("\n"), match))
    except UnclearIndentation:
        line, shown = text.count("\n", 0, start) + 1, clip("".join(found), 400)
        raise Failure(
            "invalid_arguments",
            f"{label} is indented differently from the file, so it is unclear how deep the new "
            f"lines belong. From line {line} the file has {shown!r}.",
            hint="Quote whole lines with the file's own indentation, in oldText and in newText.",
        ) from None


def _lines_from(text: str, start: int) -> Iterator[str]:
    while start < len(text):
        end = text.find("\n", start) + 1 or len(text)
        yield text[start:end]
        start = end


def _lines_above(text: str, start: int, work: _Work) -> Iterator[str]:
    while start > 1:
        end, start = start, text.rfind("\n", 0, start - 1) + 1
        work.note_loose(end - start)
        yield text[start:end]


def _ambiguous(label: str, *lines_above: int, more: str = "") -> Failure:
    lines = " and ".join(str(count + 1) for count in lines_above)
    return Failure(
        "invalid_arguments",
        f"{label} matches more than once, at lines {lines}.",
        hint=f"Quote more of the surrounding text, so that it matches once.{more}",
    )
