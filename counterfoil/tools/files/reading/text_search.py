"""`search_text`, which finds lines in files. It sees a file only as `read_text_file` gives it."""

import os
import re
import time
from collections.abc import Generator, Iterator
from contextlib import closing

from anyio import from_thread

from counterfoil.registry.contract import Reading
from counterfoil.support.errors import Failure
from counterfoil.support.paths import portable, within
from counterfoil.support.values import JsonObject, counted
from counterfoil.tools.files.access import masking
from counterfoil.tools.files.access.paths import Paths
from counterfoil.tools.files.paging import page
from counterfoil.tools.files.reading.candidates import Candidates
from counterfoil.tools.files.reading.globs import Allowance, Globs
from counterfoil.tools.files.reading.line_patterns import LinePattern
from counterfoil.tools.files.reading.listings import NO_MATCHES
from counterfoil.tools.files.reading.matching_lines import blocks_of, matching_lines
from counterfoil.tools.files.text import encodings

MAX_SECONDS = 30.0
_LIKE_A_REGEX = re.compile(r"\\[\w.(\[]|\.[*+]|\||^\^|\$$|\[.+\]")


def search_text(paths: Paths, arguments: JsonObject) -> Reading:
    with closing(_Search(paths, arguments).pieces()) as pieces:
        return page(pieces, arguments)


class _OutOfTime(Exception):
    pass


class _Deadline(Allowance):
    def __init__(self) -> None:
        self._deadline = time.monotonic() + MAX_SECONDS

    def check(self) -> None:
        from_thread.check_cancelled()
        if time.monotonic() > self._deadline:
            raise _OutOfTime


class _Search:
    def __init__(self, paths: Paths, arguments: JsonObject) -> None:
        self._paths = paths
        self._arguments = arguments
        self._deadline = _Deadline()
        self._pattern = LinePattern(
            arguments["pattern"],
            is_regex=arguments.get("regex", False),
            ignore_case=arguments.get("ignore_case", False),
        )
        named = arguments.get("encoding")
        self._encoding = encodings.known_encoding(named) if named else None
        self._candidates = Candidates(paths, self._pattern, self._encoding, self._deadline.check)
        self._unread = self._candidates.unread
        self._has_matched = False

    def pieces(self) -> Generator[str, None, None]:
        """Yield the result, searching only as far as the page needs."""
        try:
            for top in self._tops():
                yield from self._search(top)
            notes = list(self._notes())
        except _OutOfTime:
            notes = [f"The search stopped unfinished after {MAX_SECONDS:g} s. Narrow path or glob."]
        else:
            yield "" if self._has_matched else NO_MATCHES
        yield from (f"\n[{note}]" for note in notes)

    def _tops(self) -> list[str]:
        if given := self._arguments.get("path"):
            return [self._paths.existing(given)]
        roots = self._paths.roots
        return [top for top in roots if not any(top != r and within(top, r) for r in roots)]

    def _search(self, top: str) -> Iterator[str]:
        if (kind := self._paths.view.kind(top)) is None:
            self._unread.append(top)
        elif kind != "folder":
            self._paths.expect(top, "file")
            self._candidates.has_found_files = True
            yield from self._lines(top, self._arguments.get("path", top))
        else:
            yield from self._search_folder(top)

    def _search_folder(self, top: str) -> Iterator[str]:
        with closing(self._candidates.under(top, self._globs())) as found:
            for path in found:
                try:
                    yield from self._lines(self._paths.existing(path, "file"), path)
                except (Failure, OSError) as error:
                    # A link to a protected file is a candidate only if it matches: never name it.
                    if isinstance(error, OSError) or error.code == "too_large":
                        self._unread.append(path)

    def _globs(self) -> Globs | None:
        if not (glob := self._arguments.get("glob")):
            return None
        negated = glob.startswith("!") and not glob.startswith("!(")
        rest = glob[negated:]
        rest = rest.removeprefix("./") if "/" in rest else f"**/{rest}"
        return Globs.at_top(["!" * negated + rest + "**" * rest.endswith("/")], self._deadline)

    def _lines(self, path: str, given: str) -> Iterator[str]:
        """Yield a file's lines as grep prints them."""
        name, context, previous = self._name(path), self._arguments.get("context", 0), -1
        with masking.opened(self._paths, path, given) as source:
            blocks = blocks_of(source, self._encoding, self._pattern.piece_bytes)
            for line in matching_lines(blocks, self._pattern, context, self._deadline.check):
                if self._has_matched:
                    yield "\n--\n" if context and line.number != previous + 1 else "\n"
                self._has_matched, previous = True, line.number
                mark = ":" if line.matches else "-"
                yield f"{name}{mark}{line.number}{mark}{line.text}"

    def _name(self, path: str) -> str:
        """Return a path in the shortest form that the other tools take."""
        return portable(path.removeprefix(os.path.join(self._paths.roots[0], "")))

    def _notes(self) -> Iterator[str]:
        """Yield the reasons why a match may have been missed."""
        pattern = self._arguments["pattern"]
        if self._unread:
            count, first = counted(len(self._unread), "path"), self._name(self._unread[0])
            yield f"{count} could not be read, such as {first}."
        if (undecodable := self._candidates.undecodable) and not pattern.isascii():
            name, encoding = self._name(undecodable), self._encoding or "utf-8"
            yield f"Some files, such as {name}, are not {encoding}. {encodings.ASK_FOR_ENCODING}"
        if not self._has_matched:
            if self._arguments.get("glob") and not self._candidates.has_found_files:
                yield "No file fits the glob. Write it like *.py, *.{c,h} or **/src/*.py."
            if "regex" not in self._arguments and _LIKE_A_REGEX.search(pattern):
                yield "The pattern was taken as plain text. For an expression, pass regex=true."
            yield "Binary files are skipped, and so is what is ignored, unless it is given as path."
