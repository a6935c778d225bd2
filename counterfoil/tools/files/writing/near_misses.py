"""Explaining a quote that matches nothing: the nearest text in the file, and how it differs.

The edit is never made there, since a near miss may be another place altogether.
"""

import re
import unicodedata
from bisect import bisect
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import accumulate, islice, takewhile
from operator import eq
from typing import NamedTuple

from counterfoil.support.errors import Failure
from counterfoil.support.values import clip, encodable

# A word includes any invisible characters in it.
_TOKEN = re.compile(r"[A-Za-z0-9_\xad\u200b-\u200f\u2060]+|\s+|.")
_COMPARED_CHARACTERS = 10_000
_ANCHORS = 24
_ANCHOR_CHARACTERS = (12, 2)
_CANDIDATES = 24
_CANDIDATES_OF_AN_ANCHOR = 12
_LEAST_LIKENESS = 0.5
_SHOWN_DIFFERENCES = 4
_SHOWN_CHARACTERS = 1500
_CONTEXT_CHARACTERS = 200


class _Difference(NamedTuple):
    """The file's text from `start` to `end`, and what the quote has in its place."""

    start: int
    end: int
    quoted: str


class _NearMiss(NamedTuple):
    likeness: float
    start: int
    end: int
    differences: list[_Difference]


def no_match(label: str, text: str, old: str) -> Failure:
    """Return the error for an edit whose `oldText` is not in the text."""
    message = f"{label} matches nothing: {clip(old, 200)!r}."
    quote = old.strip()[:_COMPARED_CHARACTERS]
    # A wide margin has room for lines that the quote left out, but can mislead with similar ones.
    margins = (4, 20 + len(quote) // 2)
    starts = _likely_starts(text, quote)
    compared = (_compare(text, start, quote, margin) for start in starts for margin in margins)
    nearest = max(compared, key=lambda miss: miss.likeness, default=None)
    if nearest is None or nearest.likeness < _LEAST_LIKENESS:
        return Failure("not_found", message, hint="Read the file again and quote its text exactly.")
    told = [_describe(text, each) for each in nearest.differences[:_SHOWN_DIFFERENCES]]
    if more := len(nearest.differences) - len(told):
        told.append(f"Further differences: {more:,}.")
    start = max(text.rfind("\n", 0, nearest.start) + 1, nearest.start - _CONTEXT_CHARACTERS)
    end = min(text.find("\n", nearest.end) % (len(text) + 1), nearest.end + _CONTEXT_CHARACTERS)
    heading = f"{message} The nearest text starts on line {_line_at(text, start)}:"
    shown = clip(text[start:end].removesuffix("\r"), _SHOWN_CHARACTERS)
    return Failure(
        "not_found",
        encodable("\n".join((heading, shown, *told))),
        hint="If that is the place, quote it exactly. Otherwise read the file again.",
    )


def _likely_starts(text: str, quote: str) -> list[int]:
    """Return where the quote would start, going by the places of its rarest pieces."""
    places = range(0, len(quote), len(quote) // _ANCHORS + 1)
    offsets = {quote[at : at + length]: at for length in _ANCHOR_CHARACTERS for at in places}
    starts = (
        max(found.start() - offsets[piece], 0)
        for piece in sorted(offsets, key=text.count)
        for found in islice(re.finditer(re.escape(piece), text), _CANDIDATES_OF_AN_ANCHOR)
    )
    return list(dict.fromkeys(starts))[:_CANDIDATES]


def _compare(text: str, near: int, quote: str, margin: int) -> _NearMiss:
    """Align a quote with the text at about this position."""
    start = max(near - margin, 0)
    ours, theirs = _TOKEN.findall(quote), _TOKEN.findall(text, start, near + len(quote) + margin)
    places = list(accumulate(map(len, theirs), initial=start))
    matcher = SequenceMatcher(None, list(_keys(ours)), list(_keys(theirs)))
    same, spans, differences = 0, [], []
    for action, first, last, low, high in matcher.get_opcodes():
        if action == "equal":
            same += sum(map(len, _keys(ours[first:last])))
        else:
            # The text that was taken goes on past both ends of the quote.
            if first == 0 and last == len(ours):
                low = max(bisect(places, near) - 1, 0)
                high = min(high, low + last)
            elif first == 0:
                low = max(low, high - last)
            elif last == len(ours):
                high = min(high, low + last - first)
            if first < last or low < high:
                quoted = "".join(ours[first:last])
                differences.append(_Difference(places[low], places[high], quoted))
        spans.append((places[low], places[high]))
    pairs = [(text[each.start : each.end], each.quoted) for each in differences]
    whole = same + sum(max(map(len, pair)) for pair in pairs)
    same += sum(_shared_at_ends(*pair) for pair in pairs)
    return _NearMiss(same / whole, spans[0][0], spans[-1][1], differences)


def _shared_at_ends(one: str, other: str) -> int:
    ends = map(eq, one, other), map(eq, reversed(one), reversed(other))
    shared = sum(sum(takewhile(bool, matches)) for matches in ends)
    return min(shared, len(one), len(other))


def _keys(tokens: list[str]) -> Iterator[str]:
    """Make all line breaks equal, with the space around them, as they are to an edit."""
    return ("\n" if "\n" in token else token for token in tokens)


def _describe(text: str, difference: _Difference) -> str:
    found, quoted = (
        _spelt_out(text[difference.start : difference.end]),
        _spelt_out(difference.quoted),
    )
    return f"Line {_line_at(text, difference.start)} has {found} where oldText has {quoted}."


def _spelt_out(piece: str) -> str:
    """Quote a piece of text, naming the characters that could be mistaken for others."""
    if not piece:
        return "nothing"
    piece = clip(piece, 80)
    unusual = dict.fromkeys(each for each in piece if not each.isascii())
    names = [f"U+{ord(each):04X} {unicodedata.name(each, '')}".strip() for each in unusual]
    return f"{piece!r} ({', '.join(names)})" if 0 < len(names) <= 3 else repr(piece)


def _line_at(text: str, position: int) -> int:
    return text.count("\n", 0, position) + 1
