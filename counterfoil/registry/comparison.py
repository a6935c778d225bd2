"""What a series of effects changed in all, by file and by row, as a backend reports it."""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Literal, NamedTuple

from counterfoil.registry.resources import Resource

FileAction = Literal["created", "changed", "moved", "deleted"]
RowAction = Literal["inserted", "updated", "deleted"]


class Picture(NamedTuple):
    """The digests of a picture's saved copies. A side is `None` if there was no such file."""

    media_type: str
    before: str | None
    after: str | None


class FileDifference(NamedTuple):
    """The net change of one file, link or folder."""

    resource: Resource
    moved_from: Resource | None
    action: FileAction
    kind: str
    effects: Sequence[str]
    patch: str = ""
    """In git's format. A byte that is not UTF-8 is held as a lone surrogate."""
    is_exact: bool = True
    """False if `patch` is only for reading, because it is masked or was decoded."""
    added: int = 0
    removed: int = 0
    notes: Sequence[str] = ()
    """Sentences that say what `patch` does not."""
    looks_secret: bool = False
    picture: Picture | None = None


class RowDifference(NamedTuple):
    """The net change of one row. Values are given as text, by column."""

    resource: Resource
    key: str
    action: RowAction
    before: dict[str, str]
    after: dict[str, str]


class TableDifference(NamedTuple):
    """The net change of one table."""

    resource: Resource
    columns: Sequence[str]
    """The columns for which any row has a value."""
    counts: dict[RowAction, int]
    effects: Sequence[str]
    rows: Callable[[Collection[str], int], Iterator[RowDifference]]
    """Yields the rows in order of key, but those with the given resource names first.

    The number says how many to skip.
    """


class Comparison(NamedTuple):
    """The net change of a series of effects."""

    files: Sequence[FileDifference] = ()
    tables: Sequence[TableDifference] = ()
    unexplained: Collection[str] = ()
    """The ids of the effects that did more than change files and rows."""
    caption: str = ""
    """If just one effect was compared, and it changed rows: its diff without any of them."""
