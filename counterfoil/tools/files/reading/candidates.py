"""Narrowing a folder down to the files that may hold a pattern.

The folder is walked here, while sifters read its files straight from the disk. Nothing that they
read is shown: a candidate is read again, with every check.
"""

import os
import pickle
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, suppress
from itertools import islice

from counterfoil.support.errors import Failure
from counterfoil.tools.files.access.masked_files import MaskedFiles
from counterfoil.tools.files.access.paths import Paths
from counterfoil.tools.files.reading import sifter
from counterfoil.tools.files.reading.globs import Globs
from counterfoil.tools.files.reading.ignore_rules import IgnoreRules
from counterfoil.tools.files.reading.line_patterns import LinePattern
from counterfoil.tools.files.reading.listings import listing_at

_BATCH_FILES = 2000
_SIFTERS = min(os.cpu_count() or 1, 4)
_CHECK_SECONDS = 0.1

_Sifted = tuple[list[int], list[int]]


class _Sifter:
    """A process that runs `sifter.py`, for one batch at a time."""

    def __init__(self) -> None:
        command = [sys.executable, "-P", sifter.__file__]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def sift(self, pattern: LinePattern, encoding: str | None, paths: Sequence[str]) -> _Sifted:
        assert self._process.stdin and self._process.stdout
        names = os.fsencode("\0".join(paths)).split(b"\0")
        try:
            pickle.dump((pattern.compiled, pattern.is_plain, encoding, names), self._process.stdin)
            self._process.stdin.flush()
            answer: _Sifted = pickle.load(self._process.stdout)
        except (OSError, EOFError):
            message = "The process that searches the files ended before it had answered."
            raise Failure("rejected", message, hint="Try again.") from None
        return answer

    def close(self) -> None:
        with suppress(OSError), self._process:
            self._process.kill()


class Candidates:
    """Walks folders for one search. It follows no link, and leaves out what is ignored."""

    def __init__(
        self, paths: Paths, pattern: LinePattern, encoding: str | None, check: Callable[[], None]
    ) -> None:
        self._paths = paths
        self._pattern = pattern
        self._encoding = encoding
        self._check = check
        self._staged: set[str] = set()
        self._altered: set[str] = set()
        """Staged and masked files. They are candidates whatever the disk holds."""
        self.unread: list[str] = []
        """The paths that could not be read."""
        self.has_found_files = False
        self.undecodable = ""
        """The first small file that was not text in the encoding, if there was one."""

    def under(self, top: str, wanted: Globs | None) -> Generator[str, None, None]:
        """Yield the candidates in a folder, in the order of their paths."""
        self._staged = set(self._paths.view.changed_paths(top))
        rules, masked = IgnoreRules.reaching(self._paths, top), MaskedFiles.at(self._paths, top)
        files = self._files(rules, masked, wanted, 0, False)
        pending: deque[tuple[list[str], Future[_Sifted], _Sifter]] = deque()
        with ThreadPoolExecutor(_SIFTERS) as pool, ExitStack() as sifters:
            while batch := list(islice(files, _BATCH_FILES)):
                self.has_found_files = True
                if len(pending) < _SIFTERS:
                    free = sifters.enter_context(closing(_Sifter()))
                else:
                    earlier, answer, free = pending.popleft()
                    yield from self._kept(earlier, answer)
                # An empty path cannot be read, which makes it a candidate.
                asked = ["" if path in self._altered else path for path in batch]
                answer = pool.submit(free.sift, self._pattern, self._encoding, asked)
                pending.append((batch, answer, free))
            for batch, answer, _ in pending:
                yield from self._kept(batch, answer)

    def _kept(self, batch: list[str], answer: Future[_Sifted]) -> list[str]:
        while not wait([answer], _CHECK_SECONDS).done:
            self._check()
        found, undecodable = answer.result()
        if undecodable and not self.undecodable:
            # This fails for another name of a protected file.
            with suppress(Failure, OSError):
                self.undecodable = self._paths.existing(batch[undecodable[0]])
        return [batch[at] for at in sorted(found)]

    def _files(
        self,
        rules: IgnoreRules,
        masked: MaskedFiles,
        wanted: Globs | None,
        depth: int,
        is_staged: bool,
    ) -> Iterator[str]:
        self._check()
        paths, folder = self._paths, rules.folder
        if not (listing := listing_at(paths, folder, depth, self.unread.append)):
            return
        rules = rules.with_own(listing)
        ignored, prefix = rules.ignored(listing), os.path.join(folder, "")
        is_staged = is_staged or paths.view.origin(folder) != folder
        if paths.protection.holds_own(folder):
            ignored.update(name for name in listing if paths.protection.hides(prefix + name))
        altered, masked = masked.among(folder, listing)
        self._altered.update(altered)
        for name, kind in listing.items():
            if name in ignored:
                continue
            if here := wanted and wanted.at(name):
                self._check()
            path = prefix + name
            if kind == "folder":
                if not here or here.may_match_inside:
                    yield from self._files(rules.inside(name), masked, here, depth + 1, is_staged)
            elif kind == "file" and (not here or here.matches):
                if is_staged or path in self._staged:
                    self._altered.add(path)
                yield path
