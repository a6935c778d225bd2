"""Matching globs during a walk through folders, one name at a time and within a time limit."""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from counterfoil.support.errors import Failure
from counterfoil.tools.files.reading import name_patterns

MAX_EXPANSIONS = 1000
BASE_SECONDS = 2.0
SECONDS_PER_NAME = 0.001


class Allowance:
    """The CPU time that one search may take. It grows with each name that the search looks at."""

    def __init__(self) -> None:
        self._deadline = time.thread_time() + BASE_SECONDS

    def add_name(self) -> None:
        self._deadline += SECONDS_PER_NAME
        self.check()

    def check(self) -> None:
        if time.thread_time() > self._deadline:
            raise Failure(
                "too_large",
                f"A search may take {BASE_SECONDS:g} s, and {SECONDS_PER_NAME * 1000:g} ms more "
                "for each name. These patterns take longer.",
                hint="Use fewer or simpler patterns.",
            )


@dataclass(frozen=True, eq=False)
class _Part:
    """One slash-separated part of a pattern, linked to the parts after it."""

    fits: Callable[[str], object] | None
    """Tests one name. It is `None` for `**`, which matches any number of names."""
    rest: "_Part | None"


class _Pattern(NamedTuple):
    negated: bool
    parts: Iterable[_Part]
    """The parts that the next name may match."""


class Globs:
    """The state of a set of patterns at one path of a walk."""

    def __init__(self, patterns: Sequence[_Pattern], matches: bool) -> None:
        self._patterns = patterns
        self.matches = matches
        """Whether any of the patterns matches this path."""

    @classmethod
    def at_top(cls, patterns: Iterable[str], allowance: Allowance) -> "Globs":
        """Compile patterns, and return their state at the folder where the walk starts."""
        return cls([_compile(pattern, allowance) for pattern in patterns], False)

    @property
    def may_match_inside(self) -> bool:
        return bool(self._patterns)

    def at(self, name: str) -> "Globs":
        """Return the state at an entry of this folder."""
        if not self._patterns and not self.matches:
            return self
        patterns, matches = [], False
        for negated, parts in self._patterns:
            following, ended = _advance(parts, name)
            matches |= ended != negated
            if following or negated:
                patterns.append(_Pattern(negated, following))
        return Globs(patterns, matches)


def _advance(parts: Iterable[_Part], name: str) -> tuple[set[_Part], bool]:
    """Match one name. Returns the parts for the next name, and whether a pattern ends here."""
    following, ended = set(), False
    for part in parts:
        if part.fits is None:
            following.add(part)
            part = part.rest or part
        if part.fits is None or part.fits(name):
            if part.rest is None:
                ended = True
            else:
                following.add(part.rest)
    return following, ended


def _compile(pattern: str, allowance: Allowance) -> _Pattern:
    negated = False
    while pattern.startswith("!") and not pattern.startswith("!("):
        negated, pattern = not negated, pattern[1:]
    return _Pattern(negated, [_parts(expanded, allowance) for expanded in _expand(pattern)])


def _expand(pattern: str) -> list[str]:
    import bracex

    try:
        return bracex.expand(pattern, keep_escapes=True, limit=MAX_EXPANSIONS)
    except (bracex.ExpansionLimitException, RecursionError):
        message = f"A glob's braces may give at most {MAX_EXPANSIONS:,} patterns."
        raise Failure("too_large", message) from None


def _parts(pattern: str, allowance: Allowance) -> _Part:
    texts = pattern.split("/")
    part = None
    for at, text in reversed(list(enumerate(texts))):
        allowance.check()
        if text == "**":
            part = part if part and part.fits is None else _Part(None, part)
        elif text or at in (0, len(texts) - 1):
            part = _Part(name_patterns.matcher(text, allowance.check), part)
    assert part is not None
    return part
