"""A program that is sent lists of files, and answers which of each list may hold a pattern.

A search spends its time here. Several run at once, which threads could not, and one can be killed
in the middle of a match. It imports nothing of Counterfoil's, so that it starts at once.
"""

import codecs
import os
import pickle
import sys
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import accumulate
from typing import Any

# Asking for much more than most files hold would make each read slower.
_FIRST_READ_BYTES = 32 * 1024
_SMALL_BYTES = 1024 * 1024
_JOINED_BYTES = 256 * 1024
# A file may have become a link or a pipe since it was listed.
_FLAGS = sum(getattr(os, name, 0) for name in ("O_BINARY", "O_NOFOLLOW", "O_NONBLOCK"))
_WIDE_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)


def sift(
    pattern: Any, is_plain: bool, encoding: str | None, paths: Sequence[bytes]
) -> tuple[list[int], list[int]]:
    """Return the indexes of the files that may match, and of those that are in another encoding.

    A plain pattern matches the same in a file's bytes as in its text, so nothing is decoded.
    """
    found, undecodable, size = list[int](), [], 0
    texts: dict[int, bytes] = {}
    for index, path in enumerate(paths):
        data = _read(path, encoding)
        if data is None or data.startswith(_WIDE_MARKS):
            found.append(index)
            continue
        if encoding or not (is_plain or (data.isascii() and 13 not in data)):
            is_marked = data.startswith(codecs.BOM_UTF8)
            text = data.decode("utf-8-sig" if is_marked else encoding or "utf-8", "replace")
            if "\0" in text:
                continue
            undecodable += [index] * ("\ufffd" in text)
            data = text.replace("\r\n", "\n").encode(errors="replace")
        texts[index] = data
        if (size := size + len(data)) > _JOINED_BYTES:
            found += _matching(pattern, texts)
            texts, size = {}, 0
    return [*found, *_matching(pattern, texts)], undecodable


def _read(path: bytes, encoding: str | None) -> bytes | None:
    """Return a file's contents, or a binary one's start. `None` if it is large or unreadable."""
    try:
        descriptor = os.open(path, _FLAGS)
        try:
            data = os.read(descriptor, _FIRST_READ_BYTES)
            if len(data) == _FIRST_READ_BYTES and (encoding or 0 not in data):
                data += os.read(descriptor, _SMALL_BYTES)
        finally:
            os.close(descriptor)
    except OSError:
        return None
    return data if len(data) < _SMALL_BYTES else None


def _matching(pattern: Any, texts: Mapping[int, bytes]) -> Iterator[int]:
    """Search many texts as one, since a call of RE2 costs as much as a small file does."""
    indexes, joined, following = list(texts), b"\n".join(texts.values()), 0
    starts = [0, *accumulate(len(text) + 1 for text in texts.values())]
    while following < len(indexes) and (match := pattern.search(joined, starts[following])):
        following = bisect_right(starts, match.start())
        if 0 not in texts[index := indexes[following - 1]]:
            yield index


if __name__ == "__main__":
    with suppress(EOFError, BrokenPipeError, KeyboardInterrupt):
        while True:
            pickle.dump(sift(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
            sys.stdout.buffer.flush()
