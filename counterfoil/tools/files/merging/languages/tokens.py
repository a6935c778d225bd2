"""What the languages' readers share: tokens for strings, comments and depths, and brackets."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

MAX_CHARACTERS = 256 * 1024
"""A longer text takes too long to read as tokens."""
STATEMENT = "\n"
"""Starts the token that opens a statement of Python or a line of YAML. Its depth follows."""
OPENERS, CLOSERS = ("(", "[", "{"), (")", "]", "}")
QUOTED = r"'(?:[^'\\\n]|\\.)*'" r'|"(?:[^"\\\n]|\\.)*"'
WORD = r"\.?\d(?:[\w.]|(?<=[eE])[+-])*|[\w$]+"
OPERATOR = r"\.\.\.|\?\.|=>|->|\+\+|--|[=!]==?|(?:\*\*|//|<<|>>>?|&&|\|\||\?\?|[-+*/%&|^<>@])=?"
COMMENT = "\0"
"""Starts the token of a comment."""
_MOST_TIED_LINES = 30
_MAX_DEPTH = 100
_ESCAPE = re.compile(r"\\(?:(x[0-9A-Fa-f]{2})|.)", re.DOTALL)
_DECIMAL = re.compile(r"(\d*)\.(\d*)((?:e-?\d+)?j?)")


class Unreadable(Exception):
    """A text's formatting cannot be told from its meaning."""


class Token(NamedTuple):
    text: str
    first: int
    last: int
    """The indexes of the first and the last line that the token is on."""


Reader = Callable[[str], list[Token]]


def string(body: str, prefix: str = "") -> str:
    """Return a token that is the same in any quotes."""
    if "r" not in prefix:
        body = re.sub(r"""\\(['"])|(\\.)""", r"\1\2", body, flags=re.DOTALL)
        body = _ESCAPE.sub(lambda escape: escape[0].lower() if escape[1] else escape[0], body)
    return f'"{prefix}"{body}'


def number(word: str) -> str:
    """Return a token that is the same for `.50E+3` and `0.5e3`. Other words stay as they are."""
    if not word.lstrip(".")[:1].isdigit():
        return word
    if not (decimal := _DECIMAL.fullmatch(word := word.lower().replace("e+", "e"))):
        return word
    return f"{decimal[1] or 0}.{decimal[2].rstrip('0')}{decimal[3]}"


def comment(text: str) -> str:
    """Return a token that is the same with any space around the comment's lines."""
    marker = next(mark for mark in ("#!", "#", "//", "") if text.startswith(mark))
    return COMMENT + marker + "\n".join(map(str.strip, text[len(marker) :].split("\n")))


def depth(indents: list[int], column: int) -> str:
    """Enter or leave blocks to reach a column, and return the token for its depth."""
    if column > indents[-1]:
        indents.append(column)
    while column < indents[-1]:
        indents.pop()
    if column != indents[-1]:
        raise Unreadable
    return f"{STATEMENT}{len(indents) - 1}"


class Pair(NamedTuple):
    """The indexes of two brackets among `Code.words`."""

    start: int
    end: int
    commas: int
    is_outermost: bool


class Code:
    """The tokens that are not comments. Those that change no meaning are dropped from it."""

    def __init__(self, tokens: list[Token]) -> None:
        self._tokens = tokens
        self._places = [at for at, it in enumerate(tokens) if not it.text.startswith(COMMENT)]
        self._dropped: set[int] = set()
        self.words = [*(tokens[at].text for at in self._places), STATEMENT]

    def pairs(self) -> Iterator[Pair]:
        """Yield the pairs of brackets. Raises `Unreadable` if they do not match."""
        opened: list[list[int]] = []
        for at, word in enumerate(self.words):
            if word in OPENERS:
                opened.append([at, 0])
                if len(opened) > _MAX_DEPTH:
                    raise Unreadable
            elif word == "," and opened:
                opened[-1][1] += 1
            elif word in CLOSERS:
                if not opened or OPENERS.index(self.words[opened[-1][0]]) != CLOSERS.index(word):
                    raise Unreadable
                start, commas = opened.pop()
                yield Pair(start, at, commas, not opened)
        if opened:
            raise Unreadable

    def has_break_after(self, at: int) -> bool:
        if at + 1 == len(self._places):
            return True
        return self._tokens[self._places[at]].last < self._tokens[self._places[at + 1]].first

    def respell(self, at: int, text: str) -> None:
        self._tokens[self._places[at]] = self._tokens[self._places[at]]._replace(text=text)

    def drop(self, at: int) -> None:
        self._dropped.add(self._places[at])

    def drop_trailing_comma(self, pair: Pair) -> None:
        if self.words[pair.end - 1] == "," and self.words[pair.end - 2] not in (",", *OPENERS):
            self.drop(pair.end - 1)

    def drop_brackets(self, pair: Pair) -> None:
        self.drop(pair.start)
        self.drop(pair.end)
        # A formatter may have added them to wrap one value, whose lines then cannot be parted.
        start, end = self._places[pair.start], self._places[pair.end]
        last = self._tokens[end].last
        if not pair.commas and 0 < last - self._tokens[start].first <= _MOST_TIED_LINES:
            for at in range(start, end):
                self._tokens[at] = self._tokens[at]._replace(last=max(last, self._tokens[at].last))

    def remaining(self) -> list[Token]:
        """Return the tokens that were not dropped. Each also covers the dropped ones after it."""
        found: list[Token] = []
        for at, token in enumerate(self._tokens):
            if at not in self._dropped:
                found.append(token)
            elif found and token.first <= found[-1].last + (token.text not in OPENERS):
                found[-1] = found[-1]._replace(last=max(token.last, found[-1].last))
        return found
