"""Matching one file name against one part of a glob, without backtracking.

Glob libraries translate a pattern to a regular expression. Python's engine can then take years to
match `*(*).jpg` against a long name, and no other thread runs meanwhile.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import TypeAlias

from counterfoil.support.errors import Failure

MAX_NESTED_GROUPS = 16

_TOKEN = re.compile(r"\\.|\[[!^]?+\]?+(?:\[:\w+:\]|\\.|[^\]])*+\]|[?*+@!]\(|.", re.DOTALL)
_SET_ITEM = re.compile(r"\[:(\w+):\]|\\?(.)(?:-\\?(.))?", re.DOTALL)
_CLASSES = {
    "alnum": "a-zA-Z0-9",
    "alpha": "a-zA-Z",
    "ascii": r"\x00-\x7f",
    "blank": r" \t",
    "cntrl": r"\x00-\x1f\x7f",
    "digit": "0-9",
    "graph": "!-~",
    "lower": "a-z",
    "print": " -~",
    "punct": r"!-/:-@\[-`{-~",
    "space": r" \t-\r",
    "upper": "A-Z",
    "word": "a-zA-Z0-9_",
    "xdigit": "0-9a-fA-F",
}
_STAR = ".*"


@dataclass(frozen=True, eq=False)
class _Group:
    kind: str
    """`@` is one choice, `?` at most one, `+` at least one, `*` any number, `!` anything else."""
    choices: Sequence[Sequence["_Piece"]]


_Token: TypeAlias = str | _Group
"""A string is `_STAR`, or the regular expression for one character."""
_Piece: TypeAlias = re.Pattern[str] | _Group | None
"""A regular expression that matches a fixed number of characters, a group, or `None` for a star."""


def matcher(pattern: str, check_time: Callable[[], None]) -> Callable[[str], object]:
    """Compile a pattern into a function that tests a name.

    `check_time` is called while a pattern with groups is matched, and may raise to stop the match.
    """
    tokens = _parse(pattern)
    if any(isinstance(token, _Group) for token in tokens):
        pieces = _pieces(tokens)
        return lambda name: len(name) in _Matching(name, check_time).ends(pieces, {0})
    runs = [""]
    for token in map(str, tokens):
        runs[-1:] = [runs[-1], ""] if token == _STAR else [runs[-1] + token]
    # Between two stars, the first position that matches is as good as any, so no other is tried.
    middle = "".join(f"(?>.*?{run})" for run in runs[1:-1])
    last = f".*{runs[-1]}" if len(runs) > 1 else ""
    return re.compile(runs[0] + middle + last, re.DOTALL).fullmatch


def _parse(pattern: str) -> list[_Token]:
    opened: list[tuple[str, list[list[_Token]]]] = [("", [[]])]
    for text in _TOKEN.findall(pattern):
        if len(text) == 2 and text[1] == "(" and text[0] != "\\":
            opened.append((text[0], [[]]))
            if len(opened) > MAX_NESTED_GROUPS + 1:
                raise Failure("too_large", f"A glob may nest at most {MAX_NESTED_GROUPS} groups.")
        elif text == "|" and len(opened) > 1:
            opened[-1][1].append([])
        elif text == ")" and len(opened) > 1:
            closed = _closed(*opened.pop())
            opened[-1][1][-1].append(closed)
        else:
            opened[-1][1][-1].append(_expression(text))
    # A group that was never closed is literal text.
    tokens = opened[0][1][0]
    for kind, (first, *others) in opened[1:]:
        tokens += [_expression(kind), r"\(", *first]
        tokens += (token for choice in others for token in (r"\|", *choice))
    return tokens


def _closed(kind: str, choices: list[list[_Token]]) -> _Token:
    """Return the token for a group. One that takes anything is a star, which is quicker."""
    if kind != "!" and [_STAR] in choices:
        return _STAR
    return _Group(kind, [_pieces(choice) for choice in choices])


def _expression(text: str) -> str:
    if text in ("*", "?"):
        return _STAR if text == "*" else "."
    if len(text) <= 2:
        return re.escape(text[-1])
    negated = text[1] in "!^"
    items = "".join(
        _CLASSES.get(name, "") if name else f"{re.escape(low)}-{re.escape(high or low)}"
        for name, low, high in _SET_ITEM.findall(text[1 + negated : -1])
        if low <= (high or low)
    )
    if not items:
        return "." if negated else "(?!)"
    return f"[{'^' * negated}{items}]"


def _pieces(tokens: Iterable[_Token]) -> list[_Piece]:
    pieces: list[_Piece] = []
    for fixed, run in groupby(tokens, lambda token: isinstance(token, str) and token != _STAR):
        if fixed:
            pieces.append(re.compile("".join(map(str, run)), re.DOTALL))
        else:
            pieces += (token if isinstance(token, _Group) else None for token in run)
    return pieces


class _Matching:
    """Matches one name by tracking all the positions that the pattern can have reached."""

    def __init__(self, name: str, check_time: Callable[[], None]) -> None:
        self._name = name
        self._check_time = check_time
        self._known: dict[tuple[_Group, int], set[int]] = {}

    def ends(self, pieces: Sequence[_Piece], places: set[int]) -> set[int]:
        for piece in pieces:
            if not places:
                break
            if piece is None:
                places = self._from(min(places))
            elif isinstance(piece, _Group):
                places = self._after(piece, places)
            else:
                places = {found.end() for at in places if (found := piece.match(self._name, at))}
        return places

    def _from(self, start: int) -> set[int]:
        return set(range(start, len(self._name) + 1))

    def _after(self, group: _Group, starts: set[int]) -> set[int]:
        self._check_time()
        reached = set(starts) if group.kind in "?*" else set()
        while starts:
            starts = set().union(*(self._once(group, start) for start in starts)) - reached
            reached |= starts
            if group.kind not in "+*":
                break
        return reached

    def _once(self, group: _Group, start: int) -> set[int]:
        if (ends := self._known.get((group, start))) is None:
            ends = set().union(*(self.ends(choice, {start}) for choice in group.choices))
            if group.kind == "!":
                ends = self._from(start) - ends
            self._known[group, start] = ends
        return ends
