"""Narrowing a folder down to the files that may hold a pattern.

A search spends its time here. Small files are read straight from the disk and searched in batches,
on other threads. Nothing that is read here is shown: a candidate is read again, with every check.
"""

import os
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import accumulate

from counterfoil.tools.files.access import masking
from counterfoil.tools.files.access.paths import Paths
from counterfoil.tools.files.reading.globs import Globs
from counterfoil.tools.files.reading.ignore_rules import IgnoreRules
from counterfoil.tools.files.reading.line_patterns import LinePattern
from counterfoil.tools.files.reading.listings import listing_at
from counterfoil.tools.files.text import encodings

_SMALL_BYTES = 120 * 1024
_BATCH_FILES = 1000
_THREADS = min(os.cpu_count() or 1, 4)
# A file may have become a link or a pipe since it was listed.
_FLAGS = sum(getattr(os, name, 0) for name in ("O_BINARY", "O_NOFOLLOW", "O_NONBLOCK"))

_Batch = list[tuple[str, bytes | None]]
"""Paths with their text in UTF-8, or with `None` if they are candidates whatever they hold."""


class Candidates:
    """Walks folders for one search. It follows no link, and leaves out what is ignored."""

    def __init__(
        self, paths: Paths, pattern: LinePattern, encoding: str | None, check: Callable[[], None]
    ) -> None:
        self._paths = paths
        self._pattern = pattern
        self._encoding = encoding
        self._check = check
        self._small_bytes = min(_SMALL_BYTES, pattern.piece_bytes)
        self._staged: set[str] = set()
        self.undecodable = ""
        """The first small file that was not text in the encoding, if there was one."""

    def under(self, top: str, wanted: Globs | None) -> Generator[str, None, None]:
        """Yield the candidates in a folder, in the order of their paths."""
        self._staged = set(self._paths.view.changed_paths(top))
        files = self._files(IgnoreRules.reaching(self._paths, top), wanted, 0, False)
        pending: deque[Future[list[str]]] = deque()
        with ThreadPoolExecutor(_THREADS) as pool:
            for batch in self._batches(files):
                pending.append(pool.submit(self._matching, batch))
                while pending and (len(pending) > _THREADS or pending[0].done()):
                    yield from pending.popleft().result()
            while pending:
                yield from pending.popleft().result()

    def _files(
        self, rules: IgnoreRules, wanted: Globs | None, depth: int, is_staged: bool
    ) -> Iterator[tuple[str, bool]]:
        """Yield each file's path, and whether a read would give exactly what is on the disk."""
        self._check()
        paths, folder = self._paths, rules.folder
        listing = listing_at(paths, folder, depth)
        rules = rules.with_own(listing)
        ignored, prefix = rules.ignored(listing), os.path.join(folder, "")
        is_staged = is_staged or paths.view.origin(folder) != folder
        may_be_masked = masking.name_filter(folder)
        for name, kind in listing.items():
            if name in ignored:
                continue
            if here := wanted and wanted.at(name):
                self._check()
            path = prefix + name
            if kind == "folder":
                if (not here or here.may_match_inside) and paths.view.kind(path) == kind:
                    yield from self._files(rules.inside(name), here, depth + 1, is_staged)
            # Even closing a configured database would release this process's locks on it.
            elif kind == "file" and (not here or here.matches) and not paths.protection.hides(path):
                is_masked = may_be_masked(name) and masking.applies(paths, path)
                yield path, not (is_masked or is_staged or path in self._staged)

    def _batches(self, files: Iterator[tuple[str, bool]]) -> Iterator[_Batch]:
        batch, size = _Batch(), 0
        for path, is_plain in files:
            text = self._text(path) if is_plain else None
            batch.append((path, text))
            size += len(text or b"")
            if size >= self._pattern.piece_bytes or len(batch) == _BATCH_FILES:
                self._check()
                yield batch
                batch, size = [], 0
        yield batch

    def _text(self, path: str) -> bytes | None:
        """Return a small file's text. That of a binary file is empty."""
        try:
            descriptor = os.open(path, _FLAGS)
            try:
                data = os.read(descriptor, self._small_bytes)
            finally:
                os.close(descriptor)
        except OSError:
            return None
        is_whole = len(data) < self._small_bytes
        if data.isascii() and not (self._encoding or 0 in data or 13 in data):
            return data if is_whole else None
        encoding = encodings.marked_encoding(data) or self._encoding or "utf-8"
        if "\0" in (text := data.decode(encoding, "replace")):
            return b""
        if is_whole and "\ufffd" in text:
            self.undecodable = self.undecodable or path
        text = text.removeprefix("\ufeff").replace("\r\n", "\n")
        return text.encode(errors="replace") if is_whole else None

    def _matching(self, batch: _Batch) -> list[str]:
        texts = [text or b"" for _, text in batch]
        joined, starts = b"\n".join(texts), [0, *accumulate(len(text) + 1 for text in texts)]
        found, following = set(), 0
        while texts and (at := self._pattern.find(joined, starts[following])) is not None:
            following = bisect_right(starts, at)
            found.add(following - 1)
        return [path for at, (path, text) in enumerate(batch) if text is None or at in found]
