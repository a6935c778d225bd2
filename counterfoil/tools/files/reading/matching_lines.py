"""The lines of one file that match a pattern, with those around them. Any size of file will do."""

import io
from collections import deque
from collections.abc import Callable, Iterator
from typing import BinaryIO, NamedTuple

from counterfoil.tools.files.reading.line_patterns import LinePattern
from counterfoil.tools.files.text import encodings

MAX_LINE_CHARACTERS = 300
_BEFORE_MATCH_CHARACTERS = 100
_OVERLAP_CHARACTERS = 2000
_EXCERPT_BYTES = 4 * (MAX_LINE_CHARACTERS + 1)


class Line(NamedTuple):
    number: int
    matches: bool
    text: str


def blocks_of(source: BinaryIO, named: str | None, size: int) -> Iterator[bytes]:
    """Yield a file's text in UTF-8, as whole lines that end in line feeds. It stops at a NUL.

    A line that is longer than `size` comes in overlapping parts, which have no line feed.
    """
    encoding = encodings.marked_encoding(source.read(4)) or named or "utf-8"
    source.seek(0)
    reader = io.TextIOWrapper(source, encoding, "replace", newline="\n")
    text = reader.read(size // 4).removeprefix("\ufeff")
    while text and "\0" not in text:
        text += reader.readline(size)
        following = reader.read(size // 4)
        yield text.replace("\r\n", "\n").encode(errors="replace")
        text = following and text[-_OVERLAP_CHARACTERS:].rpartition("\n")[2] + following


def matching_lines(
    blocks: Iterator[bytes], pattern: LinePattern, context: int, check: Callable[[], None]
) -> Iterator[Line]:
    """Yield each line once, in order. `check` is called for each block, and may raise to stop."""
    before: deque[tuple[int, bytes]] = deque(maxlen=context)
    first, shown, show_until = 1, 0, 0
    for block in blocks:
        check()
        body = block.removesuffix(b"\n")
        hits = dict(pattern.lines_in(body))
        lines = body.split(b"\n") if hits or context else []
        for number, line in enumerate(lines, first):
            if number <= shown:
                continue
            if (at := hits.get(number - first)) is not None:
                yield from (Line(earlier, False, _excerpt(text, 0)) for earlier, text in before)
                before.clear()
                show_until = number + context
            # The rest of a long line is yet to be searched, and may match.
            elif len(line) >= pattern.piece_bytes and block.endswith(line):
                continue
            if number <= show_until:
                yield Line(shown := number, at is not None, _excerpt(line, at or 0))
            else:
                before.append((number, line[:_EXCERPT_BYTES]))
        first += block.count(b"\n")


def _excerpt(line: bytes, at: int) -> str:
    """Return a line, or of a long one the part around the byte `at`."""
    head = line[max(at - _EXCERPT_BYTES, 0) : at].decode(errors="ignore")
    rest = line[at : at + _EXCERPT_BYTES].decode(errors="ignore")
    if len(head) > max(_BEFORE_MATCH_CHARACTERS, MAX_LINE_CHARACTERS - len(rest)):
        head = f"…{head[-_BEFORE_MATCH_CHARACTERS:]}"
    text = head + rest
    return text if len(text) <= MAX_LINE_CHARACTERS else f"{text[:MAX_LINE_CHARACTERS]}…"
