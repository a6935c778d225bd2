"""Finding the round brackets that group nothing which precedence does not group already."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from counterfoil.tools.files.merging.languages.tokens import CLOSERS, OPENERS, Code, Pair

STATEMENT_LEVEL, LIST_LEVEL, CHOICE_LEVEL = 0, 1, 2
"""The loosest levels: of a whole statement, of a comma, and of a conditional expression."""
TIGHTEST = 100
"""The level of a name, a call or a member. An unknown neighbour counts as this too."""


def levels(*rows: str) -> dict[str, int]:
    """Number rows of operators, loosest first, starting from that of a comma."""
    return {word: level for level, row in enumerate(rows, LIST_LEVEL) for word in row.split()}


class Grammar(NamedTuple):
    """How tightly a language's operators bind."""

    infix: Mapping[str, int]
    prefix: Mapping[str, int]
    chains: frozenset[str]
    """The operators for which `(a - b) - c` is `a - b - c`."""
    is_value: Callable[[str], object]
    """Whether a word can be the last of a value."""


class Precedence:
    """Judges pairs of brackets. They have to be taken in the order of `Code.pairs`."""

    def __init__(self, code: Code, grammar: Grammar) -> None:
        self._code, self._words, self._grammar = code, code.words, grammar
        self._seen: dict[int, tuple[int, int]] = {}
        """For each opening bracket: its end, and its level as seen from outside."""

    def _level(self, at: int) -> int | None:
        follows_value = self._grammar.is_value(self._words[at - 1])
        return (self._grammar.infix if follows_value else self._grammar.prefix).get(self._words[at])

    def left_of(self, pair: Pair) -> int:
        """Return how tightly the word before a pair holds on to it."""
        if self._words[pair.start - 1] in OPENERS:
            return LIST_LEVEL
        level = self._level(pair.start - 1)
        return TIGHTEST if level is None else level

    def right_of(self, pair: Pair) -> int:
        """Return the level that a pair's contents have to exceed, for the word after it."""
        if (after := self._words[pair.end + 1]) in CLOSERS:
            return LIST_LEVEL
        if after in (".", "(", "["):
            return TIGHTEST - 1
        return self._grammar.infix.get(after, TIGHTEST) - (after in self._grammar.chains)

    def _loosest_in(self, pair: Pair) -> int:
        is_value, loosest, at = self._grammar.is_value, TIGHTEST, pair.start + 1
        while at < pair.end:
            if at in self._seen:
                at, level = self._seen[at]
            elif (known := self._level(at)) is not None:
                level = known
            elif self._words[at] in (".", "#") or (
                is_value(self._words[at]) and not is_value(self._words[at - 1])
            ):
                level = TIGHTEST
            else:
                level = STATEMENT_LEVEL
            loosest, at = min(loosest, level), at + 1
        return loosest

    def drop_if_spare(self, pair: Pair, left: int, right: int) -> None:
        """Drop round brackets whose contents bind more tightly than both of their neighbours."""
        is_round = self._words[pair.start] == "(" and pair.end > pair.start + 1
        level = self._loosest_in(pair) if is_round and left < TIGHTEST else STATEMENT_LEVEL
        if is_spare := level > max(left, right):
            self._code.drop_brackets(pair)
        self._seen[pair.start] = pair.end, level if is_spare else TIGHTEST
