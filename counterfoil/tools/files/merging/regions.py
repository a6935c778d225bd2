"""Dividing an edit into the regions that can be taken or left without the others."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import TypeVar

from counterfoil.tools.files.merging.blocks import has_words, indentation, normalised
from counterfoil.tools.files.text.hunks import Hunk, by_line, hunks

_FEWEST_TRIES = 24
_TRIED_LINES = 2_000_000
"""Each try merges the whole text, so a longer text gets fewer tries."""

T = TypeVar("T")


def inseparable(old: Sequence[str], regions: Sequence[Sequence[Hunk]]) -> list[list[int]]:
    """Group the indexes of regions that make sense only together, in order.

    Those are the two ends of a moved block, of a pair of brackets, or of a re-indented stretch.
    """
    group_of = [[index] for index in range(len(regions))]
    ties = (_moved(old, regions), _bracketed(old, regions), _reindented(old, regions))
    for first, *others in chain(*ties) if len(regions) > 1 else ():
        for other in others:
            small, large = sorted((group_of[first], group_of[other]), key=len)
            if small is not large:
                large += small
                for index in small:
                    group_of[index] = large
    return sorted(map(sorted, {id(group): group for group in group_of}.values()))


def _sides(old: Sequence[str], region: Iterable[Hunk]) -> tuple[list[str], list[str]]:
    """Return the lines that a region removes, and those that it adds."""
    removed, added = list[str](), list[str]()
    for hunk in region:
        removed += old[hunk.start : hunk.end]
        added += hunk.lines
    return removed, added


def _moved(old: Sequence[str], regions: Sequence[Sequence[Hunk]]) -> Iterator[list[int]]:
    counts = Counter(map(normalised, old))
    arrivals, departures = defaultdict[str, list[int]](list), []
    for index, region in enumerate(regions):
        for hunk in region:
            removed, added = (
                Counter(map(normalised, filter(has_words, lines))) for lines in _sides(old, [hunk])
            )
            departures.append((index, removed - added))
            for line in added - removed:
                arrivals[line].append(index)
    for index, lines in departures:
        arrived = [line for line in lines if line in arrivals]
        # A common line, such as `return None`, comes and goes without having been moved.
        for line in arrived if len(arrived) == len(lines) else ():
            yield [index, *arrivals[line]]
            del arrivals[line][1:]
        yield from ([index, *arrivals[line]] for line in arrived if counts[line] == 1)


def _opened(lines: Iterable[str]) -> int:
    text = "".join(lines)
    return sum(map(text.count, "([{")) - sum(map(text.count, ")]}"))


def _bracketed(old: Sequence[str], regions: Sequence[Sequence[Hunk]]) -> Iterator[list[int]]:
    unbalanced, depth = [], 0
    for index, region in enumerate(regions):
        removed, added = _sides(old, region)
        if step := _opened(added) - _opened(removed):
            unbalanced.append(index)
            if not (depth := depth + step):
                yield unbalanced
                unbalanced = []


def _reindented(old: Sequence[str], regions: Sequence[Sequence[Hunk]]) -> Iterator[list[int]]:
    def shifts(region: Sequence[Hunk]) -> bool:
        removed, added = _sides(old, region)
        was = {line.strip(): indentation(line) for line in removed if line.strip()}
        return any(was.get(line.strip()) not in (None, indentation(line)) for line in added)

    for index in range(1, len(regions)):
        one, other = regions[index - 1], regions[index]
        is_next = not any(map(has_words, old[one[-1].end : other[0].start]))
        if is_next and shifts(one) and shifts(other):
            yield [index - 1, index]


def separate_edits(old: Sequence[str], new: Sequence[str]) -> list[list[Hunk]]:
    """Divide the change from one text to another as finely as makes sense."""
    found: list[Hunk] = []
    for hunk in hunks(old, new):
        removed, added = _sides(old, [hunk])
        is_line_for_line = len(removed) == len(added) and all(
            indentation(a) == indentation(b) for a, b in zip(removed, added, strict=True)
        )
        found += by_line([hunk]) if is_line_for_line else [hunk]
    groups = inseparable(old, [[hunk] for hunk in found])
    return [[found[index] for index in group] for group in groups]


def most_that_fit(
    batches: Sequence[Sequence[T]], fits: Callable[[list[T]], bool], lines: int
) -> list[T]:
    """Choose as many items as fit together, by halving each batch that does not fit whole.

    `lines` is the length of the text. The items that there is no time to try are not chosen.
    """
    chosen: list[T] = []
    pending = [batch for batch in reversed(batches) if batch]
    for _ in range(max(_FEWEST_TRIES, _TRIED_LINES // (lines + 1000))):
        if not pending:
            break
        if fits([*chosen, *(batch := pending.pop())]):
            chosen += batch
        elif half := len(batch) // 2:
            pending += batch[half:], batch[:half]
    return chosen
