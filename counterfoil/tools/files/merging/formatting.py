"""Setting a formatter's work aside while two edits are merged, and putting it back afterwards.

Formatting is the kind of quotes, spaces and blank lines, wrapping, trailing commas, brackets that
group nothing anew, and the width of indentation. A word, a comment, the text of a string or the
depth of a line is an edit. Lines that an undo brings back are as they were, but for their
indentation.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property, lru_cache
from itertools import accumulate, pairwise, product, takewhile

from counterfoil.tools.files.merging.blocks import Lines, indentation
from counterfoil.tools.files.merging.languages.tokens import (
    CLOSERS,
    COMMENT,
    MAX_CHARACTERS,
    OPENERS,
    STATEMENT,
    Reader,
    Token,
    Unreadable,
)
from counterfoil.tools.files.text.hunks import Hunk, apply, hunks

_DEEPEST_INDENT = 120
_CONTINUING = tuple(".?:|&+-*")


@lru_cache(maxsize=8)
def _tokens(read: Reader, text: str) -> Sequence[Token]:
    """Read a text. Finding the hunks that clash merges the same few versions many times."""
    return read(text)


class Source:
    """A text with its tokens. Making one raises `Unreadable`."""

    def __init__(self, read: Reader, lines: Sequence[str]) -> None:
        if len(text := "".join(lines)) > MAX_CHARACTERS:
            raise Unreadable
        self.read = read
        self.lines = tuple(lines)
        self.tokens = _tokens(read, text)
        self.words = [token.text for token in self.tokens]

    @cached_property
    def brackets(self) -> list[int]:
        """How many brackets are open before each token."""
        steps = ((word in OPENERS) - (word in CLOSERS) for word in self.words)
        return list(accumulate(steps, initial=0))

    @cached_property
    def code_lines(self) -> set[int]:
        """The lines that hold more than comments."""
        code = (token for token in self.tokens if not token.text.startswith(COMMENT))
        return {at for token in code for at in range(token.first, token.last + 1)}

    def gap_before(self, index: int) -> range | None:
        """Return the blank lines before a token, or `None` if it does not start a line."""
        start = self.tokens[index - 1].last + 1 if index else 0
        end = self.tokens[index].first if index < len(self.tokens) else len(self.lines)
        return range(start, end) if start <= end else None

    def rewritten(self, lines: Sequence[str]) -> "Source":
        """Return the same code in other lines. Raises `Unreadable` if it is not the same."""
        other = self if tuple(lines) == self.lines else Source(self.read, lines)
        if other.words != self.words:
            raise Unreadable
        return other

    def statements(self) -> Iterator[tuple[int, Token]]:
        """Yield the depth and the token that open each line whose indentation has meaning."""
        for before, token in pairwise((Token("", -1, -1), *self.tokens)):
            if token.text.startswith(STATEMENT) and before.last < token.first:
                yield int(token.text), token


class Formatting:
    """What a formatter did between a base and their version, apart from any real edits."""

    def __init__(self, base: Source, ours: Source, theirs: Source) -> None:
        base, self.ours = (_indented_like(theirs, each, base) for each in (base, ours))
        self.base, self._read = base, base.read
        undoing, self._redoing, growth = [], [], 0
        self._indents: defaultdict[str, list[tuple[int, str]]] = defaultdict(list)
        """For each old indentation: the lines that had it, each with the one that it has now."""
        self._moved_comments: set[int] = set()
        for was, now in _same_code(base, theirs):
            old, new = base.lines[was.start : was.stop], theirs.lines[now.start : now.stop]
            if old and new and old[0].strip():
                at, indent = now.start + growth, indentation(new[0])
                if was.start in base.code_lines:
                    self._indents[indentation(old[0])].append((at, indent))
                elif indent != indentation(old[0]):
                    self._moved_comments.update(range(at, at + len(old)))
            if old != new:
                undoing.append(Hunk(now.start, now.stop, old))
                self._redoing.append(Hunk(now.start + growth, now.start + growth + len(old), new))
                growth += len(old) - len(new)
        self.theirs = theirs.rewritten(apply(theirs.lines, undoing))
        """Their version with only its real edits."""

    def is_cut_off(self, merged: Sequence[str]) -> bool:
        """Whether a line of ours now comes after an ending that parts it from the line above."""
        ours, added = set(self.ours.lines), set(merged) - set(self.theirs.lines)
        above = {
            line: before.rstrip() for before, line in pairwise(self.ours.lines) if line in added
        }
        for before, line in pairwise(merged):
            if line in above and before not in ours and (now := before.rstrip()):
                lost_comma = above[line].endswith(",") and not now.endswith((",", *OPENERS))
                if lost_comma or (now.endswith(";") and line.lstrip().startswith(_CONTINUING)):
                    return True
        return False

    def put_back(self, merged: Sequence[str]) -> Lines:
        """Format again whatever a merge has kept of their version. Raises `Unreadable`."""
        code, changes = Source(self._read, merged), hunks(self.theirs.lines, merged)
        changes += self._comments_beside(changes)
        # The line before may need the comma, or must not have the semicolon, that it had.
        for margin, is_indented in product((0, 1), (True, False)):
            with suppress(Unreadable):
                ours = list(map(self._indented, changes)) if is_indented else changes
                return code.rewritten(self._formatted(ours, margin)).lines
        raise Unreadable

    def _comments_beside(self, changes: Sequence[Hunk]) -> list[Hunk]:
        """Take back the moves of comments that a formatter aligned with code that now changes."""
        lines, found = self.theirs.lines, set[int]()
        taken = {at for change in changes for at in range(change.start, change.end)}
        for start, end, _ in changes if self._moved_comments else ():
            for side in (range(start - 1, -1, -1), range(end, len(lines))):
                found.update(takewhile(lambda at: at not in self.theirs.code_lines, side))
        moved = sorted(found & self._moved_comments - taken)
        return [Hunk(at, at + 1, (lines[at],)) for at in moved]

    def _indented(self, change: Hunk) -> Hunk:
        """Indent the lines that come back as the nearest lines like them have been."""

        @cache
        def anew(old: str) -> str:
            if found := self._indents.get(old):
                return min(found, key=lambda line: abs(line[0] - change.start))[1]
            return old and anew(old[:-1]) + old[-1]

        def moved(line: str) -> str:
            old = indentation(line)[:_DEEPEST_INDENT]
            return anew(old) + line[len(old) :] if line.strip() else line

        return change._replace(lines=tuple(map(moved, change.lines)))

    def _formatted(self, changes: list[Hunk], margin: int) -> list[str]:
        """Apply a merge's changes, and the formatting that is `margin` lines away from them."""
        replaced = {at for start, end, _ in changes for at in range(start - margin, end + margin)}
        gaps = {at for start, end, _ in changes for at in range(start, end + 1)}
        clear = (
            hunk
            for hunk in self._redoing
            if replaced.isdisjoint(inside := range(hunk.start, hunk.end))
            and gaps.isdisjoint(inside[1:] if inside else [hunk.start])
        )
        return apply(self.theirs.lines, sorted((*changes, *clear)))


def _indented_like(theirs: Source, source: Source, base: Source) -> Source:
    """Give a text their step of indentation, if they have changed it throughout."""
    indents = {(depth, indentation(theirs.lines[at.first])) for depth, at in theirs.statements()}
    step = next((indent for depth, indent in sorted(indents) if depth == 1), None)
    if step is None or any(indent != step * depth for depth, indent in indents):
        return source
    if all(indentation(base.lines[at.first]) == step * depth for depth, at in base.statements()):
        return source
    lines, starts = list(source.lines), {at.first: depth for depth, at in source.statements()}
    strings = (token for token in source.tokens if token.text.startswith('"'))
    in_strings = {at for token in strings for at in range(token.first + 1, token.last + 1)}
    old = new = ""
    for at, line in enumerate(lines):
        if at in starts:
            old, new = indentation(line), step * starts[at]
        if line.strip() and line.startswith(old) and at not in in_strings:
            lines[at] = new + line[len(old) :]
    return source.rewritten(lines)


def _same_code(base: Source, theirs: Source) -> Iterator[tuple[range, range]]:
    """Yield, in order, the shortest runs of whole lines that have the same tokens in both texts."""
    cuts, end = sorted(set(_cuts(base, theirs))), (len(base.words), len(theirs.words))
    same = [
        base.brackets[old] == theirs.brackets[new]
        and old < old_end
        and base.words[old:old_end] == theirs.words[new:new_end]
        for (old, new), (old_end, new_end) in pairwise(cuts)
    ]
    last = None
    for at, (old, new) in enumerate(cuts):
        was, now = base.gap_before(old), theirs.gap_before(new)
        assert was is not None and now is not None
        follows = same[at - 1] if at else (old, new) == (0, 0)
        if last and follows:
            yield range(last[0].stop, was.start), range(last[1].stop, now.start)
        # Blank lines beside a real edit are part of that edit.
        if follows and (same[at] if at < len(same) else (old, new) == end):
            yield was, now
        last = was, now


def _cuts(base: Source, theirs: Source) -> Iterator[tuple[int, int]]:
    """Yield, in order, the pairs of token indexes that match and that start a line in each text."""
    size = len(base.words)
    changes = hunks(base.words, theirs.words) if base.words != theirs.words else []
    start = shift = 0
    reached = 0, 0

    def is_same(at: int) -> bool:
        return base.words[at : at + 1] == theirs.words[at + shift : at + shift + 1]

    for change in (*changes, Hunk(size, size, ())):
        old = max(start, reached[0], reached[1] - shift)
        # Where tokens repeat, the ends of a change are arbitrary, so a match may reach into it.
        while old > max(reached[0], reached[1] - shift) and is_same(old - 1):
            old -= 1
        for at in range(old, size + 1) if old <= change.start else ():
            if base.gap_before(at) is not None and theirs.gap_before(at + shift) is not None:
                yield (reached := (at, at + shift))
            if not is_same(at):
                break
        start, shift = change.end, shift + len(change.lines) - (change.end - change.start)
